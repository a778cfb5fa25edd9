<?xml version="1.0" encoding="utf-8"?>
<testsuites>
	<testcase name="passes" time="0.002239" classname="test"/>
	<testcase name="fails" time="0.001254" classname="test" failure="one &lt;&amp;> &amp;quot;two&amp;quot;three">
		<failure type="testCodeFailure" message="one &lt;&amp;> &amp;quot;two&amp;quot;three">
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
    operator: 'fail'
  }
}
		</failure>
	</testcase>
	<testcase name="errors" time="0.000392" classname="test" failure="no database">
		<failure type="testCodeFailure" message="no database">
[Error [ERR_TEST_FAILURE]: no database] { code: 'ERR_TEST_FAILURE', failureType: 'testCodeFailure', cause: [TypeError [Error]: no database] }
		</failure>
	</testcase>
	<testcase name="skipped" time="0.000241" classname="test">
		<skipped type="skipped" message="not today"/>
	</testcase>
	<testcase name="todo fails" time="0.000284" classname="test" failure="known bug">
		<skipped type="todo" message="true"/>
		<failure type="testCodeFailure" message="known bug">
[Error [ERR_TEST_FAILURE]: known bug] { code: 'ERR_TEST_FAILURE', failureType: 'testCodeFailure', cause: [AssertionError [ERR_ASSERTION]: known bug] { generatedMessage: false, code: 'ERR_ASSERTION', actual: undefined, expected: undefined, operator: 'fail' } }
		</failure>
	</testcase>
	<testcase name="todo passes" time="0.000290" classname="test">
		<skipped type="todo" message="true"/>
	</testcase>
	<testcase name="größe 日本" time="0.000260" classname="test"/>
	<testcase name="same" time="0.000374" classname="test"/>
	<testcase name="loads index.js" time="0.000476" classname="test" failure="a test, and no file">
		<failure type="testCodeFailure" message="a test, and no file">
[Error [ERR_TEST_FAILURE]: a test, and no file] { code: 'ERR_TEST_FAILURE', failureType: 'testCodeFailure', cause: [AssertionError [ERR_ASSERTION]: a test, and no file] { generatedMessage: false, code: 'ERR_ASSERTION', actual: undefined, expected: undefined, operator: 'fail' } }
		</failure>
	</testcase>
	<testcase name="each a b" time="0.000628" classname="test"/>
	<testcase name="each *" time="0.001353" classname="test" failure="'*' != '*'">
		<failure type="testCodeFailure" message="'*' != '*'">
[Error [ERR_TEST_FAILURE]: '*' != '*'] { code: 'ERR_TEST_FAILURE', failureType: 'testCodeFailure', cause: [AssertionError [ERR_ASSERTION]: '*' != '*'] { generatedMessage: true, code: 'ERR_ASSERTION', actual: '*', expected: '*', operator: '!=' } }
		</failure>
	</testcase>
	<testcase name="each &lt;&amp;>&amp;quot;" time="0.000337" classname="test"/>
	<testsuite name="outer" time="0.003153" disabled="0" errors="0" tests="2" failures="0" skipped="0" hostname="host">
		<testcase name="same" time="0.000492" classname="test"/>
		<testsuite name="inner" time="0.002046" disabled="0" errors="0" tests="1" failures="0" skipped="0" hostname="host">
			<testcase name="deep" time="0.001732" classname="test"/>
		</testsuite>
	</testsuite>
	<testcase name="skipped suite" time="0.000288" classname="test">
		<skipped type="skipped" message="true"/>
	</testcase>
	<testsuite name="no setup" time="0.000494" disabled="0" errors="0" tests="1" failures="1" skipped="0" hostname="host">
		<testcase name="cancelled" time="0.000000" classname="test" failure="test did not finish before its parent and was cancelled">
			<failure type="cancelledByParent" message="test did not finish before its parent and was cancelled">
[Error [ERR_TEST_FAILURE]: test did not finish before its parent and was cancelled] { code: 'ERR_TEST_FAILURE', failureType: 'cancelledByParent', cause: 'test did not finish before its parent and was cancelled' }
			</failure>
		</testcase>
	</testsuite>
	<testsuite name="parent fails" time="0.001179" disabled="0" errors="0" tests="1" failures="0" skipped="0" hostname="host">
		<testcase name="child passes" time="0.000508" classname="test"/>
	</testsuite>
	<testcase name="/baton/workspace/test/empty.test.js" time="0.196143" classname="test"/>
	<testcase name="same" time="0.006047" classname="test"/>
	<!-- tests 19 -->
	<!-- suites 4 -->
	<!-- pass 10 -->
	<!-- fail 5 -->
	<!-- cancelled 1 -->
	<!-- skipped 1 -->
	<!-- todo 2 -->
	<!-- duration_ms 980.47285 -->
</testsuites>
