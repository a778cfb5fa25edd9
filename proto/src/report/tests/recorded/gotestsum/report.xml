<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="19" failures="7" errors="0" time="3.844407">
	<testsuite tests="18" failures="7" time="0.016000" name="example.com/app/calc" timestamp="2026-12-25T20:02:18Z">
		<properties>
			<property name="go.version" value="go1.19.8 linux/amd64"></property>
		</properties>
		<testcase classname="example.com/app/calc" name="TestFails" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestFails&#xA;    calc_test.go:4: one &lt;&amp;&gt; &#34;two&#34;&#xA;        three �[31m�&#xA;--- FAIL: TestFails (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.com/app/calc" name="TestFlaky" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestFlaky&#xA;--- FAIL: TestFlaky (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.com/app/calc" name="TestEach/*" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestEach/*&#xA;    --- FAIL: TestEach/* (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.com/app/calc" name="TestEach" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestEach&#xA;--- FAIL: TestEach (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.com/app/calc" name="TestFails" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestFails&#xA;    calc_test.go:4: one &lt;&amp;&gt; &#34;two&#34;&#xA;        three �[31m�&#xA;--- FAIL: TestFails (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.com/app/calc" name="TestEach/*" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestEach/*&#xA;    --- FAIL: TestEach/* (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.com/app/calc" name="TestEach" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestEach&#xA;--- FAIL: TestEach (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.com/app/calc" name="TestSkipped" time="0.000000">
			<skipped message="=== RUN   TestSkipped&#xA;    calc_test.go:5: not today&#xA;--- SKIP: TestSkipped (0.00s)&#xA;"></skipped>
		</testcase>
		<testcase classname="example.com/app/calc" name="TestPasses" time="0.000000"></testcase>
		<testcase classname="example.com/app/calc" name="TestGröße日本" time="0.000000"></testcase>
		<testcase classname="example.com/app/calc" name="TestSame" time="0.000000"></testcase>
		<testcase classname="example.com/app/calc" name="TestEach/a_b" time="0.000000"></testcase>
		<testcase classname="example.com/app/calc" name="TestEach/twice" time="0.000000"></testcase>
		<testcase classname="example.com/app/calc" name="TestEach/twice#01" time="0.000000"></testcase>
		<testcase classname="example.com/app/calc" name="TestFlaky" time="0.000000"></testcase>
		<testcase classname="example.com/app/calc" name="TestEach/a_b" time="0.000000"></testcase>
		<testcase classname="example.com/app/calc" name="TestEach/twice" time="0.000000"></testcase>
		<testcase classname="example.com/app/calc" name="TestEach/twice#01" time="0.000000"></testcase>
	</testsuite>
	<testsuite tests="0" failures="0" time="0.000000" name="example.com/app/untested" timestamp="2026-12-25T20:02:18Z">
		<properties>
			<property name="go.version" value="go1.19.8 linux/amd64"></property>
		</properties>
	</testsuite>
	<testsuite tests="1" failures="0" time="0.013000" name="example.com/app/words" timestamp="2026-12-25T20:02:18Z">
		<properties>
			<property name="go.version" value="go1.19.8 linux/amd64"></property>
		</properties>
		<testcase classname="example.com/app/words" name="TestSame" time="0.000000"></testcase>
	</testsuite>
</testsuites>