"""Runs the tests as `python3 -m unittest` does, and writes JUnit XML to the file that it is given.

With pytest, `pytest --junitxml=FILE` does the same.
"""

import sys
import unittest
from xml.etree.ElementTree import Element, ElementTree, SubElement

suite = Element("testsuite")


class Result(unittest.TestResult):
    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        classname, _, name = test.id().rpartition(".")
        self.case = SubElement(suite, "testcase", classname=classname, name=name)

    def stopTest(self, test: unittest.TestCase) -> None:
        super().stopTest(test)
        unmet = self.skipped + self.expectedFailures
        for tag, entries in [
            ("failure", self.failures),
            ("error", self.errors),
            ("skipped", unmet),
        ]:
            for entry, text in entries:
                # The entry of a subtest names the test that it belongs to.
                if getattr(entry, "test_case", entry) is test:
                    SubElement(self.case, tag, message=text.strip()[-200:])


result = Result()
unittest.defaultTestLoader.discover(".").run(result)
for failed, trace in result.failures + result.errors:
    print(f"FAILED {failed.id()}\n{trace}")
print(f"Ran {result.testsRun} tests")
ElementTree(suite).write(sys.argv[1], encoding="utf-8")
sys.exit(0 if result.wasSuccessful() else 1)
