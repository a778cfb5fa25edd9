#!/bin/sh
# Runs each script in tests/, and writes JUnit XML to the file that it is given.
status=0
echo '<testsuite>' >"$1"
for script in tests/*.sh; do
    name=$(basename "$script" .sh)
    if sh "$script"; then
        echo "ok $name"
        echo "<testcase classname='pages' name='$name'/>" >>"$1"
    else
        echo "FAILED $name"
        echo "<testcase classname='pages' name='$name'><failure/></testcase>" >>"$1"
        status=1
    fi
done
echo '</testsuite>' >>"$1"
exit $status
