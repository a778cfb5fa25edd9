<?xml version="1.0" encoding="UTF-8"?>
<testsuite xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="https://maven.apache.org/surefire/maven-surefire-plugin/xsd/surefire-test-report.xsd" name="example.CalcTest" time="0.036" tests="11" errors="2" skipped="2" failures="3">
  <properties>
  </properties>
  <testcase name="errors" classname="example.CalcTest" time="0">
    <error message="no database" type="java.lang.IllegalStateException">java.lang.IllegalStateException: no database
	at example.CalcTest.errors(CalcTest.java:7)
</error>
    <rerunError message="no database" type="java.lang.IllegalStateException">
      <stackTrace>java.lang.IllegalStateException: no database
	at example.CalcTest.errors(CalcTest.java:7)
</stackTrace>
    </rerunError>
  </testcase>
  <testcase name="passes" classname="example.CalcTest" time="0"/>
  <testcase name="assumes" classname="example.CalcTest" time="0">
    <skipped message="got: &lt;false&gt;, expected: is &lt;true&gt;"/>
  </testcase>
  <testcase name="same" classname="example.CalcTest" time="0"/>
  <testcase name="fails" classname="example.CalcTest" time="0">
    <failure message="one &lt;&amp;&gt; &quot;two&quot;&#10;three &amp;#27;[31m&amp;#0;" type="java.lang.AssertionError"><![CDATA[java.lang.AssertionError: 
one <&> "two"
three &amp#27;[31m&amp#0;
	at example.CalcTest.fails(CalcTest.java:6)
]]></failure>
    <rerunFailure message="one &lt;&amp;&gt; &quot;two&quot;&#10;three &amp;#27;[31m&amp;#0;" type="java.lang.AssertionError">
      <stackTrace><![CDATA[java.lang.AssertionError: 
one <&> "two"
three &amp#27;[31m&amp#0;
	at example.CalcTest.fails(CalcTest.java:6)
]]></stackTrace>
    </rerunFailure>
  </testcase>
  <testcase name="flaky" classname="example.CalcTest" time="0">
    <flakyFailure type="java.lang.AssertionError">
      <stackTrace>java.lang.AssertionError
	at example.CalcTest.flaky(CalcTest.java:12)
</stackTrace>
    </flakyFailure>
  </testcase>
  <testcase name="größe日本" classname="example.CalcTest" time="0"/>
  <testcase name="skipped" classname="example.CalcTest" time="0">
    <skipped message="not today"/>
  </testcase>
</testsuite>