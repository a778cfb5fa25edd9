//! The user that a container's commands run as, resolved against the image's own passwd and group files.

use std::fmt;

/// The user and group id for an image that names no unprivileged user.
const DEFAULT_ID: u32 = 10001;

#[derive(Debug, PartialEq, Eq)]
pub struct UnixUser {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

#[derive(Debug)]
pub enum UnknownName {
    User(String),
    Group(String),
}

impl fmt::Display for UnknownName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name, file) = match self {
            Self::User(name) => ("user", name, "/etc/passwd"),
            Self::Group(name) => ("group", name, "/etc/group"),
        };
        write!(f, "the image has no {kind} {name:?}; name one from its {file}, or a number")
    }
}

impl std::error::Error for UnknownName {}

pub struct UserDatabase<'a> {
    pub passwd: &'a str,
    pub group: &'a str,
}

/// A line of either file: `name:password:id:rest`, where the rest is a user's group or a group's members.
struct IdLine<'a> {
    name: &'a str,
    id: u32,
    rest: &'a str,
}

fn rows(file: &str) -> impl Iterator<Item = IdLine<'_>> {
    file.lines().filter_map(|line| {
        let mut fields = line.split(':');
        Some(IdLine { name: fields.next()?, id: fields.nth(1)?.parse().ok()?, rest: fields.next().unwrap_or("") })
    })
}

/// The highest id means "leave as it is" to the kernel.
fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

impl UserDatabase<'_> {
    /// The node's user if it names one, else the image's unless that is root, else one made up.
    pub fn choose(&self, user: Option<&str>, image_user: &str) -> Result<UnixUser, UnknownName> {
        if let Some(user) = user {
            return self.resolve(user);
        }
        if !matches!(image_user.split(':').next(), Some("" | "root")) {
            let account = self.resolve(image_user)?;
            if account.uid != 0 {
                return Ok(account);
            }
        }
        self.resolve(&DEFAULT_ID.to_string())
    }

    /// The home folder of `USER` or `USER:GROUP`. No name means root, as it does in an image.
    pub fn home_of(&self, text: &str) -> Option<&str> {
        let user = text.split(':').next().filter(|user| !user.is_empty()).unwrap_or("0");
        let is_named = |line: &&str| rows(line).any(|row| row.name == user || Some(row.id) == number(user));
        self.passwd.lines().find(is_named)?.split(':').nth(5)
    }

    pub fn has_user(&self, uid: u32) -> bool {
        rows(self.passwd).any(|row| row.id == uid)
    }

    pub fn has_group(&self, gid: u32) -> bool {
        rows(self.group).any(|row| row.id == gid)
    }

    /// Reads `USER` or `USER:GROUP`, each a name or a number.
    fn resolve(&self, text: &str) -> Result<UnixUser, UnknownName> {
        let (user, group) = text.split_once(':').map_or((text, None), |(user, group)| (user, Some(group)));
        let row = rows(self.passwd).find(|row| row.name == user || Some(row.id) == number(user));
        let (name, uid, own_gid) = match (row, number(user)) {
            (Some(row), _) => (row.name.to_owned(), row.id, number(row.rest).unwrap_or(row.id)),
            (None, id) if user == "root" || id == Some(0) => ("root".to_owned(), 0, 0),
            (None, Some(id)) if rows(self.passwd).any(|row| row.name == "baton") => (format!("baton{id}"), id, id),
            (None, Some(id)) => ("baton".to_owned(), id, id),
            (None, None) => {
                return Err(UnknownName::User(user.to_owned()));
            }
        };
        let Some(group) = group else {
            let joined = rows(self.group).filter(|row| row.rest.split(',').any(|member| member == name));
            let groups = joined.map(|row| row.id).collect();
            return Ok(UnixUser { name, uid, gid: own_gid, groups });
        };
        let gid = number(group)
            .or_else(|| rows(self.group).find(|row| row.name == group).map(|row| row.id))
            .ok_or_else(|| UnknownName::Group(group.to_owned()))?;
        Ok(UnixUser { name, uid, gid, groups: Vec::new() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IMAGE: UserDatabase = UserDatabase {
        passwd: "root:x:0:0::/root:/bin/sh\ntoor:x:0:0::/:\nnonsense\napp:x:7:8::/app:/bin/sh",
        group: "app:x:8:\nvideo:x:44:other,app\n",
    };

    fn ids(user: Option<&str>, image_user: &str) -> (u32, u32, Vec<u32>) {
        let account = IMAGE.choose(user, image_user).unwrap();
        (account.uid, account.gid, account.groups)
    }

    #[test]
    fn root_is_never_the_default_under_any_name() {
        for image_user in ["", "root", "0", "0:0", "00", "toor", "root:video", ":44"] {
            assert_eq!(ids(None, image_user), (DEFAULT_ID, DEFAULT_ID, vec![]), "{image_user}");
        }
    }

    #[test]
    fn names_and_numbers_are_obeyed() {
        assert_eq!(ids(None, "app"), (7, 8, vec![44]));
        assert_eq!(ids(Some("root"), "app"), (0, 0, vec![]));
        assert_eq!(ids(Some("7:video"), ""), (7, 44, vec![]));
        assert_eq!(ids(Some("500:600"), ""), (500, 600, vec![]));
    }

    #[test]
    fn a_home_is_found_by_name_or_number() {
        let homes = ["", ":44", "app", "7:video", "500"].map(|user| IMAGE.home_of(user));
        assert_eq!(homes, [Some("/root"), Some("/root"), Some("/app"), Some("/app"), None]);
    }

    #[test]
    fn unknown_names_are_refused() {
        for user in ["nobody", "app:staff", "", "-1", "4294967295"] {
            assert!(IMAGE.choose(Some(user), "").unwrap_err().to_string().contains("the image has no"), "{user}");
        }
    }
}
