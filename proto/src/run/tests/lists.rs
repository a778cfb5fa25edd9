//! Manifests that hold a digest in the place of their long lists.

use super::*;
use crate::seal::Seal;

/// `b` has its instances, and needs each patch of `a`, whose first item has failed. So does the check of `b`.
fn fanned_out(version: Version, count: usize) -> Script {
    let items: Vec<String> = (0..count).map(|item| item.to_string()).collect();
    let verify = if version == Version::V1 { "t" } else { "{run: t, needs: {q: a.patch}}" };
    let plan = format!(
        "nodes: {{a: {{run: x, for_each: {items:?}, max_failures: 1}}, \
         b: {{run: x, for_each: {items:?}, needs: {{p: a.patch}}, verify: {verify}}}}}"
    );
    let mut run = Script::of_version(version, submission(&plan, Source::EMPTY));
    run.expand_to("a", &items);
    run.fail("a[0]", Code::Exit);
    items[1..].iter().for_each(|item| run.succeed(&format!("a[{item}]")));
    run.expand_to("b", &items);
    run
}

impl Script {
    fn expand_to(&mut self, name: &str, items: &[String]) {
        self.apply(Event::Expanded {
            node: name.parse().unwrap(),
            from: None,
            items: items.to_vec(),
            records: Vec::new(),
        })
        .unwrap();
    }

    fn manifest_for(&self, name: &str, level: Level) -> Manifest {
        self.state.manifest_for(self.node(name), level).unwrap()
    }

    fn start_with(&mut self, name: &str, manifest: Manifest) -> Result<(), String> {
        self.apply(Event::Started(Box::new(Start { manifest, ..self.start_event(name) })))
    }
}

#[test]
fn the_text_of_the_lists_is_format() {
    let file = File { blob: Blob::of(b""), executable: true };
    let lists = ManifestLists {
        inputs: [("é\"".parse().unwrap(), file)].into(),
        left_out: vec!["a[x]".parse().unwrap()],
        ..ManifestLists::default()
    };
    let blob = format!(r#"{{"digest":"{}","size":0}}"#, file.blob.digest);
    let text = format!(
        r#"{{"inputs":{{"é\"":{{"blob":{blob},"executable":true}}}},"restore":[],"left_out":["a[x]"],"check_inputs":{{}}}}"#
    );
    assert_eq!(BoundLists::new(lists.clone()).text(), text);
    assert_eq!(ManifestLists::open(Blob::of(text.as_bytes()), text.as_bytes()).unwrap(), lists);
    assert!(matches!(ManifestLists::open(file.blob, text.as_bytes()), Err(ListsError::WrongDigest)));
}

#[test]
fn instances_share_their_lists_and_name_them_only_if_they_are_long() {
    let short = fanned_out(Version::V2, 3);
    assert_eq!(short.manifest_for("b[0]", Level::CURRENT), short.start_event("b[0]").manifest);

    let mut run = fanned_out(Version::V2, 18);
    let [first, second] = ["b[0]", "b[1]"].map(|name| run.state.manifest_lists(run.node(name)).unwrap());
    assert!(Arc::ptr_eq(&first, &second));
    let (mut named, full) = (run.manifest_for("b[0]", Level::CURRENT), run.start_event("b[0]").manifest);
    assert_eq!(
        (named.lists, named.inputs.len(), named.left_out.len(), &named.check),
        (Some(first.blob()), 0, 0, &None)
    );
    assert_eq!((full.inputs.len(), full.left_out.len(), full.check.as_ref().unwrap().inputs.len()), (17, 1, 17));

    run.start_with("b[0]", named.clone()).unwrap();
    run.finish("b[0]", run.success("b[0]")).unwrap();
    assert_eq!(Seal::open(run.seals.last().unwrap().as_bytes()).unwrap().manifest, named);
    named.fill(ManifestLists::open(first.blob(), first.text().as_bytes()).unwrap());
    assert_eq!(named, full);
}

#[test]
fn a_digest_of_other_lists_or_beside_a_list_is_refused() {
    let mut run = fanned_out(Version::V2, 18);
    let (named, full) = (run.manifest_for("b[0]", Level::CURRENT), run.start_event("b[0]").manifest);
    let wrong = [
        (Manifest { lists: Some(blob("other")), ..named.clone() }, "the digest of its inputs"),
        (Manifest { lists: None, ..named.clone() }, "is nothing"),
        (Manifest { inputs: full.inputs, ..named.clone() }, "not the product"),
        (Manifest { left_out: full.left_out, ..named.clone() }, "left out"),
        (Manifest { check: full.check, ..named }, "its check's inputs"),
    ];
    for (manifest, why) in wrong {
        refused(run.start_with("b[0]", manifest), why);
    }
}

#[test]
fn version_one_and_level_one_get_the_lists_in_full() {
    for (version, level) in [(Version::V1, Level::CURRENT), (Version::V2, Level::RELEASED)] {
        let run = fanned_out(version, 18);
        assert_eq!(run.manifest_for("b[0]", level), run.start_event("b[0]").manifest);
        assert!(!to_json(&run.manifest_for("b[0]", level)).contains("lists"));
    }
    let mut run = fanned_out(Version::V1, 18);
    let named = Manifest { lists: Some(blob("any")), ..run.start_event("b[0]").manifest };
    refused(run.start_with("b[0]", named), "version 1 has no key `lists`");
}

#[test]
fn a_result_is_reused_in_either_form_unless_its_lists_have_changed() {
    let mut first = fanned_out(Version::V2, 18);
    for (name, level) in [("b[0]", Level::CURRENT), ("b[1]", Level::RELEASED)] {
        first.start_with(name, first.manifest_for(name, level)).unwrap();
        first.finish(name, first.success(name)).unwrap();
    }
    let items: Vec<String> = (0..18).map(|item| item.to_string()).collect();
    for fails_again in [true, false] {
        let mut run = first.rerun(&[], |_| {});
        run.expand_to("a", &items);
        items[1..].iter().for_each(|item| run.apply(first.offer(&format!("a[{item}]"), 1)).unwrap());
        if fails_again {
            run.fail("a[0]", Code::Exit)
        } else {
            run.succeed("a[0]")
        }
        run.expand_to("b", &items);
        for name in ["b[0]", "b[1]"] {
            match run.apply(first.offer(name, 1)) {
                reused if fails_again => reused.unwrap(),
                reused => refused(reused, "another definition, image, start tree or input"),
            }
        }
    }
}
