# Run this with `baton run`. It needs only git and a shell.
version: 2

# Nodes start from no files. To start from this folder, less what git ignores:
# source: .

# Nodes run on this machine. To give each a container with no network:
# defaults: {image: IMAGE}

params:
  name: world # baton run --param name=you

nodes:
  write:
    run: echo "Hello, $BATON_PARAM_NAME!" > greeting.txt
    # Baton runs the check itself, on a fresh copy of what the node left.
    verify: grep -q Hello greeting.txt
    # For a test suite, name its JUnit XML too. Then a test that is deleted or skipped fails the check:
    # verify: {run: 'pytest --junitxml="$BATON_OUTPUTS/junit.xml"', report: outputs/junit.xml}

  shout:
    # Start from the files that `write` left.
    base: write
    # Read it afterwards with `baton get last shout outputs/loud.txt`.
    run: tr a-z A-Z < greeting.txt > "$BATON_OUTPUTS/loud.txt"
