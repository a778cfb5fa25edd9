# Edits a repository, checks the result, and pushes exactly that tree once a person approves. demo.sh sets it up.
version: 2
name: approved-push
source: app

nodes:
  edit:
    run: sed s/Helo/Hello/ greet.sh > fixed && mv fixed greet.sh
    writes: [greet.sh]
    verify:
      run: sh test.sh > "$BATON_OUTPUTS/junit.xml"
      report: outputs/junit.xml
      # It must fail before the edit, and pass after it.
      must_fix: ["greet::greets_the_world"]
  ship:
    effect: {connector: origin, push: edit, branch: "baton/{{ run.id }}", message: Mend the greeting}
