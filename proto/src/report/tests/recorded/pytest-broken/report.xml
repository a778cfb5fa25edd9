<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"><testsuite name="pytest" errors="1" failures="0" skipped="1" tests="2" time="0.438" timestamp="2026-12-25T20:02:05.767271+00:00" hostname="host"><testcase classname="" name="tests.test_optional" time="0.000"><skipped message="collection skipped">('/baton/workspace/tests/test_optional.py', 1, "Skipped: could not import 'not_installed': No module named 'not_installed'")</skipped></testcase><testcase classname="" name="tests.test_words" time="0.000"><error message="collection failure">ImportError while importing test module '/baton/workspace/tests/test_words.py'.
Hint: make sure your test modules/packages have valid Python names.
Traceback:
/usr/lib/python3.11/importlib/__init__.py:126: in import_module
    return _bootstrap._gcd_import(name[level:], package, level)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
tests/test_words.py:1: in &lt;module&gt;
    import not_written_yet
E   ModuleNotFoundError: No module named 'not_written_yet'</error></testcase></testsuite></testsuites>