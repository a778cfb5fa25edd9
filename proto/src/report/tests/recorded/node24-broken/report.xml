<?xml version="1.0" encoding="utf-8"?>
<testsuites>
	<testcase name="passes" time="0.008626" classname="test" file="/baton/workspace/test/calc.test.js"/>
	<testcase name="fails" time="0.001426" classname="test" file="/baton/workspace/test/calc.test.js" failure="one &lt;&amp;> &amp;quot;two&amp;quot;&#10;three">
		<failure type="testCodeFailure" message="one &lt;&amp;> &amp;quot;two&amp;quot;&#10;three">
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
	<testcase name="errors" time="0.000202" classname="test" file="/baton/workspace/test/calc.test.js" failure="no database">
		<failure type="testCodeFailure" message="no database">
[Error [ERR_TEST_FAILURE]: no database] { code: 'ERR_TEST_FAILURE', failureType: 'testCodeFailure', cause: [TypeError: no database] }
		</failure>
	</testcase>
	<testcase name="skipped" time="0.000210" classname="test" file="/baton/workspace/test/calc.test.js">
		<skipped type="skipped" message="not today"/>
	</testcase>
	<testcase name="todo fails" time="0.000224" classname="test" file="/baton/workspace/test/calc.test.js" failure="known bug">
		<skipped type="todo" message="true"/>
		<failure type="testCodeFailure" message="known bug">
[Error [ERR_TEST_FAILURE]: known bug] { code: 'ERR_TEST_FAILURE', failureType: 'testCodeFailure', cause: [AssertionError [ERR_ASSERTION]: known bug] { generatedMessage: false, code: 'ERR_ASSERTION', actual: undefined, expected: undefined, operator: 'fail', diff: 'simple' } }
		</failure>
	</testcase>
	<testcase name="todo passes" time="0.000227" classname="test" file="/baton/workspace/test/calc.test.js">
		<skipped type="todo" message="true"/>
	</testcase>
	<testcase name="größe 日本" time="0.000569" classname="test" file="/baton/workspace/test/calc.test.js"/>
	<testcase name="same" time="0.000206" classname="test" file="/baton/workspace/test/calc.test.js"/>
	<testcase name="loads index.js" time="0.005366" classname="test" file="/baton/workspace/test/calc.test.js" failure="a test, and no file">
		<failure type="testCodeFailure" message="a test, and no file">
[Error [ERR_TEST_FAILURE]: a test, and no file] { code: 'ERR_TEST_FAILURE', failureType: 'testCodeFailure', cause: [AssertionError [ERR_ASSERTION]: a test, and no file] { generatedMessage: false, code: 'ERR_ASSERTION', actual: undefined, expected: undefined, operator: 'fail', diff: 'simple' } }
		</failure>
	</testcase>
	<testcase name="each a b" time="0.001023" classname="test" file="/baton/workspace/test/calc.test.js"/>
	<testcase name="each *" time="0.001599" classname="test" file="/baton/workspace/test/calc.test.js" failure="'*' != '*'">
		<failure type="testCodeFailure" message="'*' != '*'">
[Error [ERR_TEST_FAILURE]: '*' != '*'] { code: 'ERR_TEST_FAILURE', failureType: 'testCodeFailure', cause: [AssertionError [ERR_ASSERTION]: '*' != '*'] { generatedMessage: true, code: 'ERR_ASSERTION', actual: '*', expected: '*', operator: '!=', diff: 'simple' } }
		</failure>
	</testcase>
	<testcase name="each &lt;&amp;>&amp;quot;" time="0.000171" classname="test" file="/baton/workspace/test/calc.test.js"/>
	<testsuite name="outer" time="0.009693" disabled="0" errors="0" tests="2" failures="0" skipped="0" hostname="host">
		<testcase name="same" time="0.001540" classname="test" file="/baton/workspace/test/calc.test.js"/>
		<testsuite name="inner" time="0.007588" disabled="0" errors="0" tests="1" failures="0" skipped="0" hostname="host">
			<testcase name="deep" time="0.007301" classname="test" file="/baton/workspace/test/calc.test.js"/>
		</testsuite>
	</testsuite>
	<testcase name="skipped suite" time="0.000100" classname="test" file="/baton/workspace/test/calc.test.js">
		<skipped type="skipped" message="true"/>
	</testcase>
	<testsuite name="no setup" time="0.001427" disabled="0" errors="0" tests="1" failures="1" skipped="0" hostname="host">
		<testcase name="cancelled" time="0.000000" classname="test" file="/baton/workspace/test/calc.test.js" failure="test did not finish before its parent and was cancelled">
			<failure type="cancelledByParent" message="test did not finish before its parent and was cancelled">
[Error [ERR_TEST_FAILURE]: test did not finish before its parent and was cancelled] { code: 'ERR_TEST_FAILURE', failureType: 'cancelledByParent', cause: 'test did not finish before its parent and was cancelled' }
			</failure>
		</testcase>
	</testsuite>
	<testsuite name="parent fails" time="0.000664" disabled="0" errors="0" tests="1" failures="0" skipped="0" hostname="host">
		<testcase name="child passes" time="0.000188" classname="test" file="/baton/workspace/test/calc.test.js"/>
	</testsuite>
	<testcase name="test/empty.test.js" time="0.226244" classname="test" file="/baton/workspace/test/empty.test.js"/>
	<testcase name="test/words.test.js" time="0.263687" classname="test" file="/baton/workspace/test/words.test.js" failure="test failed">
		<failure type="testCodeFailure" message="test failed">
[Error: test failed] { code: 'ERR_TEST_FAILURE', failureType: 'testCodeFailure', cause: 'test failed', exitCode: 1, signal: null }
		</failure>
	</testcase>
	<!-- tests 19 -->
	<!-- suites 4 -->
	<!-- pass 9 -->
	<!-- fail 6 -->
	<!-- cancelled 1 -->
	<!-- skipped 1 -->
	<!-- todo 2 -->
	<!-- duration_ms 1037.78024 -->
</testsuites>
