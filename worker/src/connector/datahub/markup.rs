//! Finds text that DataHub's server would not read back as it was written, since it strips tags and decodes entities.

use super::limit::IMAGE_REMOVED;
use crate::connector::secrets::REDACTED;

/// The longest text between `<` and `>` that the server takes for a tag.
const MAX_TAG_CHARS: usize = 100;

/// HTML's entities that need no semicolon, less those that only differ in case.
const BARE_ENTITIES: &str = "aacute acirc acute aelig agrave amp aring atilde auml brvbar ccedil cedil cent copy curren \
    deg divide eacute ecirc egrave eth euml frac12 frac14 frac34 gt iacute icirc iexcl igrave iquest iuml laquo lt macr \
    micro middot nbsp not ntilde oacute ocirc ograve ordf ordm oslash otilde ouml para plusmn pound quot raquo reg sect \
    shy sup1 sup2 sup3 szlig thorn times uacute ucirc ugrave uml uuml yacute yen yuml";

/// The first piece that the server would rewrite if `added` were appended to `kept`. The piece ends in `added`.
pub(super) fn rewritten(kept: &str, added: &str) -> Option<String> {
    let open = kept.rfind(['<', '>']).map(|at| &kept[at..]).filter(|tail| tail.starts_with('<')).unwrap_or_default();
    let text = format!("{open}{added}");
    let tag = text.split('<').skip(1).find_map(|rest| {
        let (inside, _) = rest.split_once('>')?;
        (inside.chars().count() <= MAX_TAG_CHARS).then(|| format!("<{inside}>"))
    });
    let entity = || {
        added.split('&').skip(1).find_map(|rest| {
            let (name, after) =
                rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '#').unwrap_or(rest.len()));
            let lower = name.to_ascii_lowercase();
            let decoded = (name.len() > 1 && (name.starts_with('#') || after.starts_with(';')))
                || BARE_ENTITIES.split(' ').any(|bare| lower.starts_with(bare));
            decoded.then(|| format!("&{}", &name[..name.len().min(32)]))
        })
    };
    let image = || {
        let signs = ["](data:", "data:image/", IMAGE_REMOVED, REDACTED];
        signs.into_iter().find(|sign| added.contains(sign)).map(str::to_owned)
    };
    tag.or_else(entity).or_else(image)
}
