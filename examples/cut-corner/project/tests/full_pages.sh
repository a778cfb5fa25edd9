#!/bin/sh
test "$(sh pages.sh 20)" = 2
