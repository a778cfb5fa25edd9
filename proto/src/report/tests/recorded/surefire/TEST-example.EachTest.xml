<?xml version="1.0" encoding="UTF-8"?>
<testsuite xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="https://maven.apache.org/surefire/maven-surefire-plugin/xsd/surefire-test-report.xsd" name="example.EachTest" time="0.082" tests="3" errors="0" skipped="0" failures="2">
  <properties>
  </properties>
  <testcase name="each[a b]" classname="example.EachTest" time="0.017"/>
  <testcase name="each[*]" classname="example.EachTest" time="0.024">
    <failure message="Values should be different. Actual: *" type="java.lang.AssertionError">java.lang.AssertionError: Values should be different. Actual: *
	at example.EachTest.each(EachTest.java:8)
</failure>
    <rerunFailure message="Values should be different. Actual: *" type="java.lang.AssertionError">
      <stackTrace>java.lang.AssertionError: Values should be different. Actual: *
	at example.EachTest.each(EachTest.java:8)
</stackTrace>
    </rerunFailure>
  </testcase>
</testsuite>