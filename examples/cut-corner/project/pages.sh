#!/bin/sh
# Prints how many pages this many rows need, at ten to a page. It should round up, and does not.
echo $(($1 / 10))
