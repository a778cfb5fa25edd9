//! `baton shell`, on pipes and on a real terminal.

use std::{
    fs::File,
    io::{Read, Write},
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{Child, Command},
    sync::{Arc, Mutex},
};

use rustix::{
    fs::{Mode, OFlags},
    process::{Pid, Signal, ioctl_tiocsctty, kill_process, setsid},
    pty::{OpenptFlags, openpt, ptsname, unlockpt},
    termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize},
};

use super::*;

/// `baton shell` with a script on its stdin.
pub fn piped(site: &Site, args: &[&str], script: &str) -> Ran {
    let baton = binary();
    let pipe = ["-c", r#"printf %s "$0" | "$@""#, script, &baton, "shell"];
    site.program("sh", &[&pipe[..], args].concat()).run()
}

/// `baton shell` on a terminal of its own.
struct Session {
    child: Child,
    terminal: File,
    screen: Arc<Mutex<Vec<u8>>>,
}

impl Session {
    fn start(site: &Site, args: &[&str]) -> Self {
        let ours = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        unlockpt(&ours).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let theirs: OwnedFd = rustix::fs::open(ptsname(&ours, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
        tcsetwinsize(&ours, size(30, 100)).unwrap();
        let Launch { program, args, env, folder } = site.launch(&[&["shell"], args].concat()).env("TERM", "vt100");
        let mut command = Command::new(program);
        command.args(args).env_clear().envs(env).current_dir(folder);
        let end = || theirs.try_clone().unwrap();
        command.stdin(end()).stdout(end()).stderr(end());
        let own = end();
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(setsid().and_then(|_| ioctl_tiocsctty(&own))?)) };
        let session = Self { child: command.spawn().unwrap(), terminal: ours.into(), screen: Arc::default() };
        let mut terminal = session.terminal.try_clone().unwrap();
        let screen = session.screen.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = terminal.read(&mut buffer) {
                screen.lock().unwrap().extend(&buffer[..count]);
            }
        });
        wait_until("the terminal to be handed over", || session.is_raw());
        session
    }

    fn is_raw(&self) -> bool {
        !tcgetattr(&self.terminal).unwrap().local_modes.contains(LocalModes::ICANON)
    }

    fn shows(&self, part: &str) -> bool {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).contains(part)
    }

    #[track_caller]
    fn ask(&mut self, keys: &str, answer: &str) {
        self.terminal.write_all(keys.as_bytes()).unwrap();
        wait_until(answer, || self.shows(answer));
    }

    fn status(&mut self) -> Option<i32> {
        wait_until("the shell to end", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("the screen:\n{}", String::from_utf8_lossy(&self.screen.lock().unwrap()));
        }
    }
}

fn size(rows: u16, columns: u16) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}

#[test]
fn a_shell_on_a_fleets_failed_node_has_its_tree_inputs_restores_and_services() {
    require!(docker, minio, nats, postgres);
    let fleet = Fleet::start(1);
    fleet.write("code", "source\n");
    fleet.write("exam/question", "exam\n");
    let plan = json!({"source": ".", "defaults": {"image": busybox_image()}, "nodes": {
        "deps": {"run": "mkdir lib; echo restored > lib/a; echo input > $BATON_OUTPUTS/o", "keep": ["lib"]},
        "broken": {
            "needs": {"given": "deps.outputs/o"}, "restore": ["deps"], "services": web(), "env": {"OWN": "variable"},
            "run": "echo changed >> code; echo output > $BATON_OUTPUTS/half; exit 1",
            "verify": {"run": "true", "image": toolchain_image(), "needs": {"exam": {"file": "exam"}}},
        },
        "after": {"base": "broken", "run": "true"},
        "each": {"for_each": ["x"], "run": "true"},
        "host": {"run": "true", "image": null},
    }});
    let run = fleet.run(&plan.to_string());
    run.fails();
    let look =
        format!("cat code lib/a $BATON_INPUTS/given $BATON_OUTPUTS/half; echo $OWN; {ASK_WEB}; ls $BATON_INPUTS");
    let ran = piped(&fleet, &[&run.id, "broken"], &format!("{look}; echo apart >&2; sleep 600 & exit 42")).exits(42);
    assert_eq!(ran.stdout, "source\nchanged\nrestored\ninput\noutput\nvariable\nserved\ngiven\n");
    assert_has(&ran.stderr, "apart\n");
    let script = "cat code $BATON_INPUTS/exam/question; git status --short; test -n \"$BASH\"";
    assert_eq!(piped(&fleet, &[&run.id, "broken", "--check"], script).ok().stdout, "source\nchanged\nexam\n");
    assert_eq!(piped(&fleet, &[&run.id, "each[x]"], "echo $BATON_ITEM; kill -9 $$").exits(137).stdout, "x\n");
    for (args, said) in [
        (&["after"][..], "it comes after broken, which is not done"),
        (&["each"], "name one of its items, as in 'each[x]'"),
        (&["host"], "baton checkout"),
        (&["deps", "--check"], "deps has no check"),
    ] {
        run.baton("shell", args).exits(2).says(said);
    }
    fleet.assert_clean();
}

#[test]
fn a_shell_on_a_terminal_takes_keys_and_sizes_and_leaves_nothing_however_it_ends() {
    require!(docker);
    let local = Local::new();
    let node = json!({"image": toolchain_image(), "services": web(), "run": "echo left > file"});
    let run = local.run(&json!({"nodes": {"a": node}}).to_string());
    run.succeeds();
    let mut session = Session::start(&local, &["last", "a"]);
    session.ask("echo $(tty) $TERM $(stty size) $(cat file)\r", "/dev/pts/0 vt100 30 100 left\r\n");
    tcsetwinsize(&session.terminal, size(40, 120)).unwrap();
    session.ask("until stty size | grep ^40; do sleep 0.1; done\r", "40 120\r\n");
    session.ask("sh -c 'echo asleep$((1 + 1)); exec sleep 600'\r", "asleep2");
    session.ask("\x03", "^C");
    session.ask("echo status $?\r", "status 130");
    assert!(local.holder().is_none(), "the shell holds the local state");
    session.ask("exit 3\r", "exit");
    assert_eq!(session.status(), Some(3));
    assert!(!session.is_raw() && local.containers().is_empty() && local.scratch().is_empty());

    for (signal, status) in [(Signal::HUP, Some(130)), (Signal::KILL, None)] {
        let mut session = Session::start(&local, &["last", "a"]);
        assert_eq!(local.containers().len(), 2);
        kill_process(Pid::from_child(&session.child), signal).unwrap();
        assert_eq!(session.status(), status);
        local.assert_clean();
    }
}
