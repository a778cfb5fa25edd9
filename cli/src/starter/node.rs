//! A Node project: `node_modules` by npm, pnpm or Yarn, and the test runner that it depends on.

use baton_proto::text::word;
use serde_json::Value;

use super::{Project, recipe::Recipe};

const REPORT: &str = r#""$BATON_OUTPUTS/junit.xml""#;
const LOCKS_AND_SETTINGS: [&str; 8] = [
    "package-lock.json",
    "npm-shrinkwrap.json",
    "pnpm-lock.yaml",
    "pnpm-workspace.yaml",
    "yarn.lock",
    ".yarnrc",
    ".yarnrc.yml",
    ".npmrc",
];

pub fn recipe(project: &Project) -> Recipe {
    let manifest: Value = serde_json::from_str(&project.text("package.json")).unwrap_or_default();
    let uses = |name: &str| ["dependencies", "devDependencies"].iter().any(|key| !manifest[key][name].is_null());
    let has_members = !manifest["workspaces"].is_null() || project.has("pnpm-workspace.yaml");
    let manifests = if has_members { project.named("package.json") } else { vec!["package.json".into()] };
    let keep: Vec<_> = manifests.iter().map(|path| path.replace("package.json", "node_modules")).collect();

    let mut fill_in = Vec::new();
    // The project's own scripts would need its code, which a cached node does not see.
    let mut install = if project.has("pnpm-lock.yaml") {
        "corepack pnpm install --frozen-lockfile --ignore-scripts\n"
    } else if project.has(".yarnrc.yml") {
        fill_in.push("Add the files that .yarnrc.yml names to the `cache` of `deps`.".to_owned());
        "export YARN_NODE_LINKER=node-modules YARN_INSTALL_STATE_PATH=/tmp/yarn-state\n\
         corepack yarn install --immutable --mode skip-build\n"
    } else if project.has("yarn.lock") {
        "yarn install --frozen-lockfile --ignore-scripts\n"
    } else if project.has("package-lock.json") || project.has("npm-shrinkwrap.json") {
        "npm ci --ignore-scripts --no-audit\n"
    } else {
        "npm install --no-package-lock --ignore-scripts --no-audit\n"
    }
    .to_owned();
    install += "# A dependency that has to be built needs: npm rebuild NAME\n";
    install += &format!("mkdir -p {}\n", keep.iter().map(word).collect::<Vec<_>>().join(" "));

    let check = if uses("vitest") {
        format!("node_modules/.bin/vitest run --reporter=default --reporter=junit --outputFile.junit={REPORT}")
    } else if uses("jest") {
        install += "npm install --no-audit --prefix node_modules/.baton jest-junit\n";
        format!(
            "export JEST_JUNIT_OUTPUT_FILE={REPORT} JEST_JUNIT_CLASSNAME='{{filepath}}'\n\
             export JEST_JUNIT_TITLE='{{classname}} {{title}}' JEST_JUNIT_REPORT_TEST_SUITE_ERRORS=true\n\
             node_modules/.bin/jest --ci --reporters=default --reporters=./node_modules/.baton/node_modules/jest-junit"
        )
    } else if uses("mocha") {
        format!("node_modules/.bin/mocha --reporter xunit --reporter-option output={REPORT}")
    } else {
        format!(
            "node --test --test-reporter=spec --test-reporter-destination=stdout \\\n  \
             --test-reporter=junit --test-reporter-destination={REPORT}"
        )
    };
    let script = manifest["scripts"]["test"].as_str().map(str::trim);
    if script.is_some_and(|script| !["vitest", "vitest run", "jest", "mocha", "node --test"].contains(&script)) {
        fill_in.push("See that `verify` runs all that the `test` script of package.json does.".to_owned());
    }
    Recipe {
        toolchain: "node:22-bookworm",
        paths: [manifests, project.some_of(&LOCKS_AND_SETTINGS)].concat(),
        keep,
        hosts: &["registry.npmjs.org", "registry.yarnpkg.com"],
        install,
        env: vec![("CI", "true".into()), ("npm_config_update_notifier", "false".into())],
        check,
        report: "outputs/junit.xml",
        fill_in,
    }
}
