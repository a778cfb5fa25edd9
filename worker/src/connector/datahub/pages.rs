//! Follows DataHub's paged replies, and says what is still missing from them.

use std::collections::BTreeSet;

use baton_proto::effect::{Arguments, EvidenceItem, ReplyPage};
use serde_json::Value;

use super::{
    limit::{DescriptionLimit, IMAGE_REMOVED},
    server::list,
};

const MAX_LINEAGE: u64 = 1000;
const MAX_HITS: u64 = 500;
/// The server cuts a column's description here, and leaves no mark.
const COLUMN_DESCRIPTION_CHARS: usize = 120;

fn number(value: Option<&Value>) -> u64 {
    value.and_then(|value| value.as_u64().or_else(|| value.as_str()?.parse().ok())).unwrap_or(0)
}

/// Where a page lies among all the results.
struct PageExtent {
    count: u64,
    /// The offset of the first result after the page.
    end: u64,
    total: u64,
}

/// Gives `None` for a tool that does not page.
fn extent(tool: &str, args: &Arguments, reply: &Value) -> Option<PageExtent> {
    let (results, total) = match tool {
        "list_schema_fields" => (&reply["fields"], reply.get("totalFields")),
        "search" | "search_documents" => (&reply["searchResults"], reply.get("total")),
        "get_lineage" => {
            let side = reply.get("upstreams").or(reply.get("downstreams"))?;
            (&side["searchResults"], side.get("total"))
        }
        _ => return None,
    };
    let count = list(results).len() as u64;
    Some(PageExtent { count, end: number(args.get("offset")).saturating_add(count), total: number(total) })
}

/// The call that goes on from `last`. A plan that asks for a certain page gets only that.
pub(in crate::connector) fn next(tool: &str, planned: &Arguments, last: &ReplyPage) -> Option<Arguments> {
    let PageExtent { count, end, total } = extent(tool, &last.args, &last.reply)?;
    let chosen = ["offset", "limit", "num_results", "max_results"].iter().any(|name| planned.contains_key(*name));
    let (size, value, most) = match tool {
        "list_schema_fields" => ("limit", 500, u64::MAX),
        // The server fetches `max_results` from the start and only then skips `offset`, so this must cover both.
        "get_lineage" => ("max_results", total.min(MAX_LINEAGE), MAX_LINEAGE),
        _ => ("num_results", 50, MAX_HITS),
    };
    (!chosen && count > 0 && end < total.min(most)).then(|| {
        let mut args = planned.clone();
        args.extend([("offset".to_owned(), end.into()), (size.to_owned(), value.into())]);
        args
    })
}

pub(in crate::connector) fn gaps(item: &EvidenceItem, limit: DescriptionLimit) -> Vec<String> {
    let mut gaps = BTreeSet::new();
    let (args, last) = item.pages.last().map_or((&item.args, &item.reply), |page| (&page.args, &page.reply));
    if let Some(PageExtent { end, total, .. }) = extent(&item.tool, args, last) {
        let held = end.saturating_sub(number(item.args.get("offset")));
        gaps.extend((held < total).then(|| format!("it holds {held} of {total} results")));
    }
    let mut open: Vec<&Value> = item.replies().collect();
    while let Some(value) = open.pop() {
        open.extend(list(value));
        for (name, field) in value.as_object().into_iter().flatten() {
            gaps.extend(gap(value, name, field, limit).map(str::to_owned));
            open.push(field);
        }
    }
    gaps.into_iter().collect()
}

fn gap(holder: &Value, name: &str, field: &Value, limit: DescriptionLimit) -> Option<&'static str> {
    let text = field.as_str().unwrap_or_default();
    let fewer = |held: &Value, total| (list(held).len() as u64) < number(total);
    Some(match name {
        "description" | "editedDescription"
            if holder.get("fieldPath").is_some() && text.chars().count() == COLUMN_DESCRIPTION_CHARS =>
        {
            "a column's description is cut at 120 characters"
        }
        "description" if limit.may_have_cut(text) => "a description is cut",
        "description" if text.contains(IMAGE_REMOVED) => "an image was removed from a description",
        "schemaFieldsTruncated" => "the schema is cut; `list_schema_fields` gives all of it",
        "_truncated" | "truncatedChildren" | "_hybridSearchLimitReached" if *field == true => "the server cut a part",
        "relatedDocuments" if fewer(&field["documents"], field.get("total")) => "not all related documents are listed",
        "matches" if fewer(field, holder.get("total_matches")) => "not all matches are listed",
        "queries" if fewer(field, holder.get("total")) => "not all queries are listed",
        _ if text.ends_with("... [truncated]") => "a query's text is cut",
        _ => return None,
    })
}

/// The entities that the server looked up and found.
pub(in crate::connector) fn subjects(item: &EvidenceItem) -> Vec<String> {
    if !matches!(&*item.tool, "get_entities" | "list_schema_fields") {
        return Vec::new();
    }
    let entities = list(&item.reply).iter().chain([&item.reply]);
    entities.filter_map(|entity| entity["urn"].as_str()).map(str::to_owned).collect()
}
