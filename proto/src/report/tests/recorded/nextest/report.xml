<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="nextest-run" tests="9" skipped="0" failures="2" errors="0" uuid="53bb89de-8ab8-41e4-af14-66fc0361a6c9" timestamp="2026-12-25T20:02:14.729+00:00" time="0.180">
    <testsuite name="calc" tests="8" skipped="0" errors="0" failures="2">
        <testcase name="aborts" classname="calc" timestamp="2026-12-25T20:02:14.737+00:00" time="0.021">
            <failure message="process aborted with signal 6 (SIGABRT)" type="test abort">process aborted with signal 6 (SIGABRT)</failure>
            <rerunFailure timestamp="2026-12-25T20:02:14.762+00:00" time="0.017" message="process aborted with signal 6 (SIGABRT)" type="test abort">process aborted with signal 6 (SIGABRT)
                <system-out>
running 1 test
</system-out>
                <system-err></system-err>
            </rerunFailure>
            <system-out>
running 1 test
</system-out>
            <system-err></system-err>
        </testcase>
        <testcase name="fails" classname="calc" timestamp="2026-12-25T20:02:14.729+00:00" time="0.049">
            <failure message="thread &apos;fails&apos; (1299) panicked at src/lib.rs:2:22" type="test failure with exit code 101">thread &apos;fails&apos; (1299) panicked at src/lib.rs:2:22:
one &lt;&amp;&gt; &quot;two&quot;
three 
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace</failure>
            <rerunFailure timestamp="2026-12-25T20:02:14.780+00:00" time="0.031" message="thread &apos;fails&apos; (1304) panicked at src/lib.rs:2:22" type="test failure with exit code 101">thread &apos;fails&apos; (1304) panicked at src/lib.rs:2:22:
one &lt;&amp;&gt; &quot;two&quot;
three 
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
                <system-out>
running 1 test
test fails ... FAILED

failures:

failures:
    fails

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 8 filtered out; finished in 0.00s

</system-out>
                <system-err>
thread &apos;fails&apos; (1304) panicked at src/lib.rs:2:22:
one &lt;&amp;&gt; &quot;two&quot;
three 
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
</system-err>
            </rerunFailure>
            <system-out>
running 1 test
test fails ... FAILED

failures:

failures:
    fails

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 8 filtered out; finished in 0.00s

</system-out>
            <system-err>
thread &apos;fails&apos; (1299) panicked at src/lib.rs:2:22:
one &lt;&amp;&gt; &quot;two&quot;
three 
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
</system-err>
        </testcase>
        <testcase name="flaky" classname="calc" timestamp="2026-12-25T20:02:14.807+00:00" time="0.029">
            <flakyFailure timestamp="2026-12-25T20:02:14.781+00:00" time="0.026" message="thread &apos;flaky&apos; (1303) panicked at src/lib.rs:8:22" type="test failure with exit code 101">thread &apos;flaky&apos; (1303) panicked at src/lib.rs:8:22:
assertion failed: std::fs::create_dir(&quot;ran&quot;).is_err()
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
                <system-out>
running 1 test
test flaky ... FAILED

failures:

failures:
    flaky

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 8 filtered out; finished in 0.00s

</system-out>
                <system-err>
thread &apos;flaky&apos; (1303) panicked at src/lib.rs:8:22:
assertion failed: std::fs::create_dir(&quot;ran&quot;).is_err()
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
</system-err>
            </flakyFailure>
        </testcase>
        <testcase name="größe_日本" classname="calc" timestamp="2026-12-25T20:02:14.811+00:00" time="0.035"/>
        <testcase name="outer::inner::same" classname="calc" timestamp="2026-12-25T20:02:14.837+00:00" time="0.028"/>
        <testcase name="panics" classname="calc" timestamp="2026-12-25T20:02:14.846+00:00" time="0.028"/>
        <testcase name="passes" classname="calc" timestamp="2026-12-25T20:02:14.865+00:00" time="0.028"/>
        <testcase name="same" classname="calc" timestamp="2026-12-25T20:02:14.874+00:00" time="0.028"/>
    </testsuite>
    <testsuite name="calc::words" tests="1" skipped="0" errors="0" failures="0">
        <testcase name="same" classname="calc::words" timestamp="2026-12-25T20:02:14.893+00:00" time="0.014"/>
    </testsuite>
</testsuites>
