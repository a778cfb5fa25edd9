<?xml version="1.0" encoding="utf-8"?>
<testsuites>
	<testcase name="passes" time="0.002874" classname="test" file="/baton/workspace/test/calc.test.js"/>
	<testcase name="fails" time="0.000839" classname="test" file="/baton/workspace/test/calc.test.js" failure="one &lt;&amp;> &quot;two&quot;&#10;three">
		<failure type="testCodeFailure" message="one &lt;&amp;> &quot;two&quot;&#10;three">
[Error [ERR_TEST_FAILURE]: one &lt;&amp;> "two"
three] {
  code: 'ERR_TEST_FAILURE',
  failureType: 'testCodeFailure',
  cause: [AssertionError [ERR_ASSERTION]: one &lt;&amp;> "two"
  three] {
    generatedMessage: false,
    code: 'ERR_ASSERTION',
    actual: undefined,
    expected: undefined,
    operator: 'fail',
    diff: 'simple'
  }
}
		</failure>
	</testcase>
	<testcase name="errors" time="0.000159" classname="test" file="/baton/workspace/test/calc.test.js" failure="no database">
		<failure type="testCodeFailure" message="no database">
[Error [ERR_TEST_FAILURE]: no database] { code: 'ERR_TEST_FAILURE', failureType: 'testCodeFailure', cause: [TypeError [Error]: no database] }
		</failure>
	</testcase>
	<testcase name="skipped" time="0.000336" classname="test" file="/baton/workspace/test/calc.test.js">
		<skipped type="skipped" message="not today"/>
	</testcase>
	<testcase name="todo fails" time="0.000349" classname="test" file="/baton/workspace/test/calc.test.js" failure="known bug">
		<skipped type="todo" message="true"/>
		<failure type="testCodeFailure" message="known bug">
[Error [ERR_TEST_FAILURE]: known bug] { code: 'ERR_TEST_FAILURE', failureType: 'testCodeFailure', cause: [AssertionError [ERR_ASSERTION]: known bug] { generatedMessage: false, code: 'ERR_ASSERTION', actual: undefined, expected: undefined, operator: 'fail', diff: 'simple' } }
		</failure>
	</testcase>
	<testcase name="todo passes" time="0.000181" classname="test" file="/baton/workspace/test/calc.test.js">
		<skipped type="todo" message="true"/>
	</testcase>
	<testcase name="größe 日本" time="0.000678" classname="test" file="/baton/workspace/test/calc.test.js"/>
	<testcase name="same" time="0.000134" classname="test" file="/baton/workspace/test/calc.test.js"/>
	<testcase name="loads index.js" time="0.000841" classname="test" file="/baton/workspace/test/calc.test.js" failure="a test, and no file">
		<failure type="testCodeFailure" message="a test, and no file">
[Error [ERR_TEST_FAILURE]: a test, and no file] { code: 'ERR_TEST_FAILURE', failureType: 'testCodeFailure', cause: [AssertionError [ERR_ASSERTION]: a test, and no file] { generatedMessage: false, code: 'ERR_ASSERTION', actual: undefined, expected: undefined, operator: 'fail', diff: 'simple' } }
		</failure>
	</testcase>
	<testcase name="each a b" time="0.000644" classname="test" file="/baton/workspace/test/calc.test.js"/>
	<testcase name="each *" time="0.001205" classname="test" file="/baton/workspace/test/calc.test.js" failure="'*' != '*'">
		<failure type="testCodeFailure" message="'*' != '*'">
[Error [ERR_TEST_FAILURE]: '*' != '*'] { code: 'ERR_TEST_FAILURE', failureType: 'testCodeFailure', cause: [AssertionError [ERR_ASSERTION]: '*' != '*'] { generatedMessage: true, code: 'ERR_ASSERTION', actual: '*', expected: '*', operator: '!=', diff: 'simple' } }
		</failure>
	</testcase>
	<testcase name="each &lt;&amp;>&quot;" time="0.000111" classname="test" file="/baton/workspace/test/calc.test.js"/>
	<testsuite name="outer" time="0.002210" disabled="0" errors="0" tests="2" failures="0" skipped="0" timestamp="2026-12-25T20:03:47.135Z" hostname="host">
		<testcase name="same" time="0.001281" classname="outer" file="/baton/workspace/test/calc.test.js"/>
		<testsuite name="inner" time="0.000356" disabled="0" errors="0" tests="1" failures="0" skipped="0" timestamp="2026-12-25T20:03:47.125Z" hostname="host">
			<testcase name="deep" time="0.000154" classname="outer.inner" file="/baton/workspace/test/calc.test.js"/>
		</testsuite>
	</testsuite>
	<testcase name="skipped suite" time="0.000141" classname="test" file="/baton/workspace/test/calc.test.js">
		<skipped type="skipped" message="true"/>
	</testcase>
	<testsuite name="no setup" time="0.000419" disabled="0" errors="0" tests="1" failures="1" skipped="0" timestamp="2026-12-25T20:03:47.140Z" hostname="host">
		<testcase name="cancelled" time="0.000000" classname="no setup" file="/baton/workspace/test/calc.test.js" failure="test did not finish before its parent and was cancelled">
			<failure type="cancelledByParent" message="test did not finish before its parent and was cancelled">
[Error [ERR_TEST_FAILURE]: test did not finish before its parent and was cancelled] { code: 'ERR_TEST_FAILURE', failureType: 'cancelledByParent', cause: 'test did not finish before its parent and was cancelled' }
			</failure>
		</testcase>
	</testsuite>
	<testsuite name="parent fails" time="0.001602" disabled="0" errors="0" tests="1" failures="0" skipped="0" timestamp="2026-12-25T20:03:47.150Z" hostname="host">
		<testcase name="child passes" time="0.000149" classname="parent fails" file="/baton/workspace/test/calc.test.js"/>
	</testsuite>
	<testcase name="test/empty.test.js" time="0.178187" classname="test" file="/baton/workspace/test/empty.test.js"/>
	<testcase name="same" time="0.001916" classname="test" file="/baton/workspace/test/words.test.js"/>
	<!-- tests 19 -->
	<!-- suites 4 -->
	<!-- pass 10 -->
	<!-- fail 5 -->
	<!-- cancelled 1 -->
	<!-- skipped 1 -->
	<!-- todo 2 -->
	<!-- duration_ms 958.29624 -->
</testsuites>
