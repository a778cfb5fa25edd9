#!/bin/sh
test "$(sh pages.sh 21)" = 3
