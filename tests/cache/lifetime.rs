//! What ends a result's use: its age, `rerun --from`, and damage.

use super::*;

#[test]
fn for_counts_from_the_first_finish() {
    require!(docker, faketime);
    let clock = WallClock::right();
    let local = Local::with(Setup::new().envs(clock.env()));
    project(&local);
    let mut deps = deps();
    deps["cache"]["for"] = "7d".into();
    let plan = plan(json!({"deps": deps}));
    let first = local.run(&plan);
    clock.set(6 * DAY);
    assert_eq!(maker(&local.run(&plan)), first.id);
    clock.set(8 * DAY);
    let renewed = local.run(&plan);
    assert_eq!(maker(&renewed), renewed.id);
    assert_eq!(maker(&local.run(&plan)), renewed.id);
}

const DAY: i64 = 24 * 3600;

#[test]
fn rerun_from_replaces_a_result_and_so_does_damage() {
    require!(docker);
    let local = Local::new();
    project(&local);
    let plan = plan(json!({"deps": deps()}));
    let first = local.run(&plan);
    let forced = rerun(&local, &first, &["--from", "deps"]);
    assert_eq!(maker(&forced), forced.id);
    assert_eq!(maker(&local.run(&plan)), forced.id);
    assert_eq!(maker(&rerun(&local, &first, &[])), first.id);

    let file = |run: &Run, pointer: &str| local.blob_file(text(run.bundle().outcome("deps").pointer(pointer).unwrap()));
    let kept = file(&forced, "/kept/digest");
    let mut bytes = std::fs::read(&kept).unwrap();
    bytes[1024] ^= 1;
    std::fs::write(&kept, bytes).unwrap();
    let mut corrupt = local.run(&plan);
    assert_eq!(maker(&corrupt), corrupt.id);
    corrupt.process().wait().says("kept is missing or corrupt");

    std::fs::remove_file(file(&corrupt, "/log/blob/digest")).unwrap();
    let missing = rerun(&local, &corrupt, &[]);
    assert_eq!(maker(&missing), missing.id);
    missing.verify();
}
