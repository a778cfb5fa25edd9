#!/bin/sh
# Prints its result as JUnit XML.
failure=
test "$(sh greet.sh world)" = 'Hello, world!' || failure='<failure message="the greeting is wrong"/>'
echo "<testsuite><testcase classname=\"greet\" name=\"greets_the_world\">$failure</testcase></testsuite>"
test -z "$failure"
