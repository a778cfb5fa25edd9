<?xml version="1.0" encoding="UTF-8"?>
<testsuite xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="https://maven.apache.org/surefire/maven-surefire-plugin/xsd/surefire-test-report.xsd" name="example.NoSetupTest" time="0" tests="1" errors="1" skipped="0" failures="0">
  <properties>
  </properties>
  <testcase name="example.NoSetupTest" classname="example.NoSetupTest" time="0">
    <error message="no database" type="java.lang.IllegalStateException">java.lang.IllegalStateException: no database
	at example.NoSetupTest.connect(NoSetupTest.java:3)
</error>
  </testcase>
</testsuite>