//! Which repositories a connector may reach. A name comes from a list or an agent, and is put into a URL.

use super::gate::matches;
use crate::{Code, Failure, text};

const MAX_NAME_BYTES: usize = 200;

/// Whether `name` is a path that stays below its place in a URL, and that neither git nor a shell takes for more.
pub fn is_repo_name(name: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && !part.starts_with('-')
            && part != "."
            && !part.eq_ignore_ascii_case(".git")
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    name.len() <= MAX_NAME_BYTES && !name.contains("..") && name.split('/').all(is_part)
}

/// `repos` is absent for a connector that has one repository, or none.
pub fn check_repo(connector: &str, repos: Option<&[String]>, repo: Option<&str>) -> Result<(), Failure> {
    let message = match (repos, repo) {
        (None, None) => return Ok(()),
        (None, Some(_)) => format!(
            "connector {connector} takes no `repo`, as its `url` has no {{repo}}; remove `repo`, or put {{repo}} in \
             the `url` and set `repos`"
        ),
        (Some(_), None) => {
            format!("connector {connector} has several repositories; name one with `repo`")
        }
        (Some(_), Some(repo)) if !is_repo_name(repo) => format!(
            "{repo:?} is not a repository's name: that has up to {MAX_NAME_BYTES} ASCII letters, digits, `.`, `_` and \
             `-`, with `/` between its parts and no `..`, and no part starts with `-` or is `.` or `.git`"
        ),
        (Some(patterns), Some(repo)) if patterns.iter().any(|pattern| matches(pattern, repo)) => return Ok(()),
        (Some(_), Some(repo)) => format!(
            "{repo:?} is outside the `repos` of connector {connector}; check the name, or add it to `repos` in \
             [connectors.{connector}]"
        ),
    };
    Err(Failure::new(Code::Refused, text::line(&message)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(repos: Option<&[&str]>, repo: Option<&str>) -> Option<String> {
        let repos: Option<Vec<String>> = repos.map(|repos| repos.iter().map(|it| (*it).to_owned()).collect());
        check_repo("hub", repos.as_deref(), repo).err().map(|failure| failure.message)
    }

    #[test]
    fn a_name_cannot_leave_its_place_in_the_url() {
        for good in ["app", "acme/app.js", "acme/.github", "a/b/c_d-e", "acme/app.git"] {
            assert_eq!(refusal(Some(&["*"]), Some(good)), None);
        }
        let long = "a".repeat(MAX_NAME_BYTES + 1);
        let bad =
            "|.|..|a/../b|a/./b|a..b|/a|a/|a//b|-a|a/-b|a@b|a:b|a?b|a#b|a%2eb|a b|a\nb|a\\b|~a|a'b|$a|é|a/.GIT/b|*";
        for bad in bad.split('|').chain([&*long]) {
            assert!(refusal(Some(&["*"]), Some(bad)).unwrap().contains("is not a repository's name"), "{bad:?}");
        }
    }

    #[test]
    fn a_name_is_given_exactly_where_there_are_repos_and_must_fit_one() {
        let repos = Some(&["acme/*", "other/app"][..]);
        assert_eq!([refusal(repos, Some("acme/a")), refusal(repos, Some("other/app"))], [None, None]);
        for outside in ["acme", "acme-evil/a", "other/app2", "x/acme/a"] {
            assert!(refusal(repos, Some(outside)).unwrap().contains("outside the `repos`"), "{outside}");
        }
        assert!(refusal(repos, None).unwrap().contains("name one with `repo`"));
        assert!(refusal(None, Some("acme/a")).unwrap().contains("takes no `repo`"));
        assert_eq!(refusal(None, None), None);
    }
}
