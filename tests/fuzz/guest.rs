//! What a guest sends. Whatever is accepted must encode to the same bytes, so that no input has two readings.

use crate::{
    frame::Frame,
    fuzz,
    message::{self, Area, CommandLine, CommandSpec, Ending, FaultKind, FileKind, GuestReply, GuestRequest, Wire},
    mutate::{self, pick},
};

#[test]
fn frames() {
    let frames = [Frame::Open, Frame::Data(b"some bytes"), Frame::Credit(7), Frame::Eof, Frame::Close, Frame::Ping];
    let seed = frames.map(|frame| frame.encode(3)).concat();
    let parse = |mut input: &[u8]| {
        while let Ok(Some((stream, frame, length))) = Frame::decode(input) {
            assert_eq!(frame.encode(stream), input[..length]);
            input = &input[length..];
        }
        input.is_empty()
    };
    fuzz("frames", 20_000, |dice| mutate::bytes(dice, &seed), parse);
}

fn messages<T: Wire>(name: &str, seeds: &[T]) {
    let body = |message: &T| {
        let mut bytes = Vec::new();
        message.put(&mut bytes);
        bytes
    };
    let seeds: Vec<_> = seeds.iter().map(body).collect();
    let parse = |input: &[u8]| message::decode::<T>(input).map(|message| assert_eq!(body(&message), input)).is_ok();
    let make = |dice: &mut _| {
        let seed = pick(dice, &seeds);
        mutate::bytes(dice, seed)
    };
    fuzz(name, 20_000, make, parse);
}

#[test]
fn replies() {
    let seeds = [
        GuestReply::Failed { fault: FaultKind::Missing, text: "no such file".into() },
        GuestReply::Entry { path: b"a/b".into(), kind: FileKind::File { size: 5, executable: true, unchanged: false } },
        GuestReply::Entry { path: b"link".into(), kind: FileKind::Symlink { target: b"a".into() } },
        GuestReply::Stdout { bytes: b"output".into() },
        GuestReply::Ended { ending: Ending::NotStarted { reason: "why".into() } },
        GuestReply::Identities { fields: vec![1; 8] },
    ];
    messages("replies", &seeds);
}

#[test]
fn requests() {
    let (program, env) = (CommandLine::Argv { argv: vec!["ls".into()] }, vec![("A".into(), "b".into())]);
    let seeds = [
        GuestRequest::Prepare {
            user: Some("me".into()),
            image_user: "root".into(),
            disk_bytes: 9,
            storage: message::AreaStorage::Volume,
            workdir: Some("/app".into()),
            home: message::HomeKind::OfImage { variable: None },
            keeps_file_times: true,
            layer: message::LayerRole::Overlay,
        },
        GuestRequest::List {
            area: Area::Outputs,
            path: b"a".into(),
            recurse: message::Recursion::On,
            except: vec![b"b".into()],
            untouched: message::UntouchedFolders::Named { except: vec![b"c".into()] },
        },
        GuestRequest::Exec {
            job: CommandSpec {
                program,
                env,
                stdin: b"in".into(),
                merge_output: true,
                timeout_ms: 1,
                grace_ms: 2,
                leave_running: true,
            },
        },
    ];
    messages("requests", &seeds);
}
