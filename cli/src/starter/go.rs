//! A Go project: the module cache, and gotestsum, since `go test` writes no report.

use super::{
    Project,
    recipe::{Recipe, WORKSPACE},
};

const INSTALL: &str = "\
# In a copy, since it may add to go.sum, and a cached node changes no file.
cp -R . /tmp/manifests && cd /tmp/manifests
go mod download
go install gotest.tools/gotestsum@v1.12.0
";

pub fn recipe(project: &Project) -> Recipe {
    let modules = project.named("go.mod");
    let other_modules = (modules.len() > 1).then(|| "Add the other modules' tests to `verify`.".to_owned());
    Recipe {
        toolchain: "golang:1-bookworm",
        paths: [modules, project.named("go.sum"), project.some_of(&["go.work", "go.work.sum"])].concat(),
        keep: vec![".deps".into()],
        hosts: &["proxy.golang.org", "sum.golang.org", "storage.googleapis.com"],
        install: INSTALL.into(),
        env: vec![("GOPATH", format!("{WORKSPACE}/.deps")), ("GOFLAGS", "-modcacherw".into())],
        check: r#".deps/bin/gotestsum --junitfile "$BATON_OUTPUTS/junit.xml" ./..."#.into(),
        report: "outputs/junit.xml",
        fill_in: other_modules.into_iter().collect(),
    }
}
