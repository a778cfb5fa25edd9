<?xml version="1.0" encoding="UTF-8"?>
<testsuite xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="https://maven.apache.org/surefire/maven-surefire-plugin/xsd/surefire-test-report.xsd" name="example.OuterTest" time="0" tests="1" errors="0" skipped="0" failures="0">
  <properties>
  </properties>
  <testcase name="same" classname="example.OuterTest$Inner" time="0"/>
</testsuite>