//! `baton apply` finds the user's copy of the source, and merges into it.

use crate::harness::*;

const PLAN: &str = "version: 2
source: mono/app
nodes:
  first: {run: sed -i s/1/one/ f}
  second: {base: first, run: echo new > d/added; mv g g.log}";

#[test]
fn a_change_reaches_a_dirty_subfolder_and_from_a_bundle_another_clone() {
    let local = Local::new();
    local.sh("git init -q mono; cd mono; mkdir -p app/d; seq 5 > app/f; echo g > app/g; echo h > app/d/h
        echo '*.log' > app/.gitignore; git add -A; git commit -qm base; git clone -qc core.autocrlf=true . ../other");
    let run = local.run(PLAN);
    run.succeeds();
    local.sh("cd mono; sed -i s/5/five/ app/f; git add app/f");
    run.baton("apply", &["second"]).ok().says("Changed 4 files").says("`git add --force`: `g.log`");
    assert_eq!(local.read("mono/app/f"), "one\n2\n3\n4\nfive\n");
    assert_eq!(local.sh("cd mono; git status --porcelain"), "MM app/f\n D app/g\n?? app/d/added\n");
    run.baton("apply", &["second"]).ok().says("Nothing to change");

    let bundle = run.export();
    let apply_in = |folder: &str, more: &[&str]| {
        let mut launch = local.launch(&[&["apply", &bundle, "second", "--json"], more].concat());
        launch.folder = local.path(folder);
        launch.run()
    };
    apply_in("other", &[]).exits(2).says("--into");
    apply_in("other", &["--into", "nowhere"]).exits(2).says("is not a folder");
    assert_eq!(local.sh("cd other; git status --porcelain; sed -i s/1/mine/ app/f"), "");
    let result = apply_in("other/app/d", &[]).exits(1).json();
    assert_eq!(result["changed"], json!(["d/added", "f", "g", "g.log"]));
    assert_eq!(result["conflicts"][0]["path"], "f");
    let marked = "<<<<<<< yours\nmine\n=======\none\n>>>>>>> baton\n2\n3\n4\n5\n";
    assert_eq!(local.read("other/app/f"), marked.replace('\n', "\r\n"));
}
