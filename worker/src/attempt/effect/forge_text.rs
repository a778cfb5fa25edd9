//! Puts together the text of a pull request or a comment: the plan's words, a quoted product, then Baton's account.

use baton_proto::{
    Code, Failure,
    effect::{Account, forge_text},
    forge::{code, fenced, inert, prose},
    handoff::Handoff,
    plan::{Product, QUOTED_INPUT, Template},
    text,
};

use crate::attempt::AttemptContext;

/// GitHub takes 65,536 characters. The rest is room for the approval.
const LONGEST_TEXT: usize = 64_000;
/// Gitea takes 255 bytes, and marks a draft in its title.
const LONGEST_TITLE_BYTES: usize = 240;
const LONGEST_VALUE: usize = 4_000;
const LARGEST_QUOTED_PRODUCT: u64 = 16 << 20;

/// Another's words, and the lines that say whose they are.
struct Quotation {
    heading: String,
    words: String,
    /// The command that prints them whole.
    command: String,
}

pub(super) fn title(context: &AttemptContext, template: &Template) -> String {
    let title = template.fill_with(context.task.values(), inert).split_whitespace().collect::<Vec<_>>().join(" ");
    let title = text::line(&context.log.mask(&title));
    let start = &title[..title.floor_char_boundary(LONGEST_TITLE_BYTES)];
    if start == title { title } else { format!("{}…", start.trim_end()) }
}

/// `own` is the plan's template.
pub(super) async fn body(context: &AttemptContext, own: &Template, account: &Account) -> Result<String, Failure> {
    let id = &context.task.id;
    let own = context.log.mask(&own.fill_with(context.task.values(), value));
    let quotation = quotation(context).await?;
    let mut room = LONGEST_TEXT;
    while room > 0 {
        let quoted = quotation.as_ref().map(|quotation| quotation.markdown(room)).unwrap_or_default();
        let above = format!("{}\n\n{quoted}", text::block(own.trim()));
        let whole = forge_text(above.trim(), account, &id.run, &id.node);
        if whole.chars().count() <= LONGEST_TEXT {
            return Ok(whole);
        }
        room /= 2;
    }
    let message = format!("the text passes the limit of {LONGEST_TEXT} characters; put fewer values in its `body`");
    Err(Failure::new(Code::Refused, message))
}

/// A value may be a stranger's, so it can open no block and imitate no part of Baton's.
fn value(words: &str) -> String {
    let start = first_chars(words, LONGEST_VALUE);
    let shown = start.unwrap_or(words);
    let cut = if start.is_some() { " (cut; the run's parameters have the rest)" } else { "" };
    if shown.trim().contains('\n') { format!("\n\n{}\n\n{cut}", fenced(shown)) } else { prose(shown) + cut }
}

/// Nothing if that is all of it.
fn first_chars(words: &str, most: usize) -> Option<&str> {
    words.char_indices().nth(most).map(|(end, _)| &words[..end])
}

async fn quotation(context: &AttemptContext) -> Result<Option<Quotation>, Failure> {
    let task = &context.task;
    let Some((name, need)) = task.node.needs.iter().find(|(name, _)| name.as_str() == QUOTED_INPUT) else {
        return Ok(None);
    };
    let unusable = |why: &str| {
        Failure::new(Code::Refused, format!("the {} of node {} cannot be quoted: {why}", need.select, need.from))
    };
    let blob = task.manifest.inputs.get(name).ok_or_else(|| unusable("it is not one file"))?.blob;
    if blob.size > LARGEST_QUOTED_PRODUCT {
        return Err(unusable(&format!("it is larger than {} MiB", LARGEST_QUOTED_PRODUCT >> 20)));
    }
    let bytes = context.load(blob).await?;
    let node = code(need.from.as_str());
    let (heading, words) = match &need.select {
        Product::Handoff => (
            format!("### The agent's summary\n\nThese are the words of the agent of {node}. Nothing has checked them."),
            Handoff::parse(&bytes).map_err(|why| unusable(&why.to_string()))?.summary,
        ),
        product => (
            format!("### From {node}\n\nThis is its {}, and not Baton's word.", code(&product.to_string())),
            text::decode(&bytes).map_err(|why| unusable(&why.to_string()))?.into_owned(),
        ),
    };
    let command = format!("baton get {} {} {}", task.id.run, text::word(&need.from), text::word(&need.select));
    Ok(Some(Quotation { heading, words: context.log.mask(&words), command }))
}

impl Quotation {
    fn markdown(&self, most: usize) -> String {
        let Self { heading, words, command } = self;
        match first_chars(words, most) {
            None if words.trim().is_empty() => format!("{heading} It is empty."),
            None => format!("{heading}\n\n{}", fenced(words)),
            Some(start) => {
                format!("{heading}\n\n{}\n\n**That is cut.** {} prints it all.", fenced(start), code(command))
            }
        }
    }
}
