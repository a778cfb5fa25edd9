<?xml version="1.0" encoding="UTF-8"?>
<testsuite xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="https://maven.apache.org/surefire/maven-surefire-plugin/xsd/surefire-test-report.xsd" name="example.NoAssertTest" time="0.227" tests="1" errors="0" skipped="0" failures="1">
  <properties>
  </properties>
  <testcase name="example.NoAssertTest" classname="example.NoAssertTest" time="0.208">
    <failure message="no database" type="java.lang.AssertionError">java.lang.AssertionError: no database
	at example.NoAssertTest.connect(NoAssertTest.java:3)
</failure>
  </testcase>
</testsuite>