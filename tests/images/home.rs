//! `HOME` starts as the image's, and carries over between an agent's rounds.

use super::*;
use crate::agents::hand;

/// As an installer leaves them: a tool that names its own path, below a folder that only its owner can enter.
const TOOLS: &str = r#"echo dev:x:1500:1500::/home/dev:/bin/bash >> /etc/passwd
    for home in /root /home/dev /opt/home; do
        mkdir -p $home/.tools/bin $home/.tools/old; cd $home; echo $home > .tools/name; touch .tools/old/a .tools/lock
        printf '#!/bin/sh\necho used >> %s/.tools/lock; cat %s/.tools/name\n' $home $home > .tools/bin/tool
        echo 'PATH=$HOME/.tools/bin:$PATH' > .profile; chmod -R u+x,go= .
    done
    cd /root; touch shared; ln shared linked
    chown -R 1500 /home/dev"#;

#[test]
fn home_is_the_one_that_docker_run_gives_and_its_tools_work_for_the_nodes_user() {
    require!(docker);
    let of_root = image(TOOLS, &[]);
    let script = "bash -lc tool; test $HOME = $(grep ^$USER: /etc/passwd | cut -d: -f6); echo as $(id -u)";
    let nodes = json!({
        "root": {"image": of_root, "run": format!("{script}; cat ~/linked; test $(stat -c %u ~/linked) = 0; rm ~/linked")},
        "named": {"image": of_root, "user": "dev", "run": script},
        "images": {"image": image(TOOLS, &["USER dev"]), "run": script},
        "variable": {"image": image(TOOLS, &["ENV HOME=/opt/home"]), "run": script},
        "below": {"image": of_root, "workdir": "/root/project", "run": script},
        "same": {"image": of_root, "workdir": "/root", "run": "echo $HOME; touch ~/state"},
    });
    let user = user_with("touch file");
    let run = user.run(&plan(2, json!({}), nodes));
    run.succeeds();
    let expected = [
        ("root", "/root", 10001),
        ("named", "/home/dev", 1500),
        ("images", "/home/dev", 1500),
        ("variable", "/opt/home", 10001),
        ("below", "/root", 10001),
    ];
    for (node, home, id) in expected {
        assert_has(&run.log(node), &format!("{home}\nas {id}\n"));
    }
    assert_has(&run.log("same"), "HOME is an empty folder, and not the image's /root: it lies in `workdir`");
    assert_eq!(run.get("same", "patch"), "");
    user.run(&plan(1, json!({"image": of_root}), json!({"empty": {"run": "test -z \"$(ls -A ~)\""}}))).succeeds();
}

#[test]
fn home_carries_over_between_rounds_without_its_secrets_and_never_into_the_check_or_the_review() {
    require!(docker);
    let user = Local::with(Setup::new().env("TOKEN", "s3cr3t-t0ken-value").set("worker.secrets", "TOKEN"));
    user.write("app/file", "");
    let script = format!(
        r#"echo $BATON_ATTEMPT > round; cd; echo round $BATON_ATTEMPT: $(find .tools ! -type d | sort) $(cat .tools/lock)
        case $BATON_ATTEMPT in
            1) echo first >> .tools/lock; rm -r .tools/old; touch .tools/old; ln -s name .tools/link; mkfifo .tools/pipe;;
            2) echo second >> .tools/lock; rm .tools/name .tools/link; .tools/new;;
        esac; {}"#,
        hand(json!({}))
    );
    let is_fresh = "test -e ~/.tools/old/a; test ! -s ~/.tools/lock; test ! -e ~/.tools/new";
    let nodes = json!({"work": {
        "setup": "echo $TOKEN > ~/.tools/login; printf '#!/bin/sh' > ~/.tools/new; chmod +x ~/.tools/new",
        "secrets": ["TOKEN"],
        "script": script,
        "role": "implement",
        "fix": 2,
        "verify": format!("{is_fresh}; grep 3 round"),
        "review": format!("{is_fresh}; {}", hand(json!({"verdict": "pass"}))),
    }});
    let run = user.run(&plan(2, json!({"image": image(TOOLS, &[]), "workdir": "/root/project"}), nodes));
    let view = run.succeeds();
    let log = |attempt| run.baton("logs", &["work", "--attempt", attempt]).ok().stdout;
    assert_has(&log("1"), "a further round's HOME lacks them: `.tools/login`");
    assert_has(&log("2"), "round 2: .tools/bin/tool .tools/link .tools/lock .tools/name .tools/new .tools/old first\n");
    assert_has(&log("3"), "round 3: .tools/bin/tool .tools/lock .tools/new .tools/old first second\n");
    // No round can follow a closed gate, so its HOME is not stored.
    assert!(!view["nodes"]["work"]["products"].to_string().contains("home"), "{view:#}");
    run.verify();
    let bundle = String::from_utf8_lossy(&std::fs::read(run.export()).unwrap()).into_owned();
    assert!(bundle.contains(".tools/lock\0") && !bundle.contains("s3cr3t") && !bundle.contains("project/round"));
}

#[test]
fn home_carries_over_an_answer_in_version_2_only() {
    for (version, found) in [(1, "found: \n"), (2, "found: notes\n")] {
        let ask = hand(json!({"question": "Go on?"}));
        let script = format!("echo \"found: $(ls ~)\"; touch ~/notes; if test $BATON_ATTEMPT = 1; then {ask}; fi");
        let run = user_with("touch file").run(&plan(version, json!({}), json!({"work": {"script": script}})));
        run.baton("answer", &["work", "--message", "Yes"]).ok();
        run.succeeds();
        assert_has(&run.log("work"), found);
    }
}
