//! The requests and replies that travel on streams, each behind its length in four bytes.

use super::frame::Malformed;

/// Raised with any change to frames or messages, so that a guest from another build is refused.
pub const VERSION: u32 = 5;
pub const LONGEST_REQUEST: usize = 64 << 20;
pub const LONGEST_REPLY: usize = 128 << 10;
pub const LONGEST_PATH: usize = 4096;
/// The folder that holds the areas in a container.
pub const CONTAINER_ROOT: &str = "/baton";
/// The folder that holds the guest in a container. Over a layer, it is that sandbox's folder of [`UPPERS_FOLDER`].
pub const GUEST_FOLDER: &str = "/.baton-guest";
/// In a layer's keeper: one folder for each sandbox over the layer. Each has `guest`, the overlay's `upper` and `work`,
/// and an empty `lower`, at which that sandbox sees the layer.
pub const UPPERS_FOLDER: &str = "/.baton-uppers";

/// A folder of a sandbox. The workspace may lie inside `Home`, and all lie inside `Image`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Area {
    /// Where commands start.
    Workspace,
    Inputs,
    Outputs,
    /// The commands' `HOME`.
    Home,
    /// For files that pass between Baton and the command, such as the mission and the handoff.
    Run,
    /// The whole of a container's file system. A sandbox on the host has no such area.
    Image,
}

impl Area {
    pub(crate) const ALL: [Area; 6] =
        [Area::Workspace, Area::Inputs, Area::Outputs, Area::Home, Area::Run, Area::Image];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Area::Workspace => "workspace",
            Area::Inputs => "inputs",
            Area::Outputs => "outputs",
            Area::Home => "home",
            Area::Run => "run",
            Area::Image => "image",
        }
    }
}

/// Whether `path` names something below an area, and in the only way that it can be named.
pub fn is_below(path: &[u8]) -> bool {
    path.len() <= LONGEST_PATH
        && !path.contains(&0)
        && path.split(|&byte| byte == b'/').all(|name| !matches!(name, b"" | b"." | b".."))
}

/// Stands for a path, since the guest's memory counts against the node's.
pub fn path_key(path: &[u8]) -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default(), path)
}

pub trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(input: &mut &[u8]) -> Result<Self, Malformed>;
}

/// Appends a message with its length.
pub fn encode(message: &impl Wire, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend([0; 4]);
    message.put(out);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// Reads a message from exactly the bytes that its length covers.
pub fn decode<T: Wire>(mut body: &[u8]) -> Result<T, Malformed> {
    let message = T::take(&mut body)?;
    if body.is_empty() { Ok(message) } else { Err(Malformed("a message has bytes left over")) }
}

const SHORT: Malformed = Malformed("a message stops short");
const UNKNOWN: Malformed = Malformed("a message is of no known kind");

macro_rules! wire_integers {
    ($($integer:ty),*) => {$(
        impl Wire for $integer {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_be_bytes());
            }
            fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
                let (bytes, rest) = input.split_first_chunk().ok_or(SHORT)?;
                *input = rest;
                Ok(Self::from_be_bytes(*bytes))
            }
        }
    )*};
}
wire_integers!(u16, u32, u64, i32);

fn take_tag(input: &mut &[u8]) -> Result<u8, Malformed> {
    input.split_off_first().copied().ok_or(SHORT)
}

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        [false, true].get(usize::from(take_tag(input)?)).copied().ok_or(UNKNOWN)
    }
}

impl Wire for Area {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self as u8);
    }
    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        Area::ALL.get(usize::from(take_tag(input)?)).copied().ok_or(UNKNOWN)
    }
}

impl Wire for Vec<u8> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        out.extend_from_slice(self);
    }
    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        let length = u32::take(input)? as usize;
        Ok(input.split_off(..length).ok_or(SHORT)?.to_vec())
    }
}

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        out.extend_from_slice(self.as_bytes());
    }
    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        String::from_utf8(Wire::take(input)?).map_err(|_| Malformed("text is not UTF-8"))
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        self.iter().for_each(|item| item.put(out));
    }
    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        (0..u32::take(input)?).map(|_| T::take(input)).collect()
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|item| item.put(out));
    }
    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        bool::take(input)?.then(|| T::take(input)).transpose()
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }
    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok((A::take(input)?, B::take(input)?))
    }
}

/// Declares enums whose wire form is the variant's tag, then its fields in order.
macro_rules! wire_enums {
    ($($(#[$outer:meta])* enum $name:ident {
        $($(#[$inner:meta])* $tag:literal $variant:ident $({ $($field:ident: $type:ty),* })?,)*
    })*) => {$(
        $(#[$outer])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub enum $name {
            $($(#[$inner])* $variant $({ $($field: $type),* })?,)*
        }

        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        out.push($tag);
                        $($($field.put(out);)*)?
                    })*
                }
            }
            fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
                match take_tag(input)? {
                    $($tag => Ok(Self::$variant $({ $($field: Wire::take(input)?),* })?),)*
                    _ => Err(UNKNOWN),
                }
            }
        }
    )*};
}

wire_enums! {
    /// The first message of a stream.
    enum GuestRequest {
        /// Answered by `Prepared`. Without `keeps_file_times`, no file that was put is ever called unchanged.
        1 Prepare {
            user: Option<String>, image_user: String, disk_bytes: u64, storage: AreaStorage, keeps_file_times: bool,
            workdir: Option<String>, home: HomeKind, layer: LayerRole
        },
        /// Followed by items, and answered by `Done`. One that is a part of a larger transfer has the bytes of the
        /// parts before it in `after`, and is answered by `Identities`.
        2 Put { area: Area, after: Option<u64> },
        /// Answered by entries, then `Done`. `recurse` holds for every folder but those in `except`.
        3 List { area: Area, path: Vec<u8>, recurse: Recursion, except: Vec<Vec<u8>>, untouched: UntouchedFolders },
        4 Stat { area: Area, path: Vec<u8> },
        /// Answered by `Moved` for each file or link of a transfer in parts that now has another path, then `Done`.
        30 FindMoved,
        /// Answered by `Content` or `Failed` for each path. Another `Read` may follow.
        5 Read { area: Area, paths: Vec<Vec<u8>> },
        /// Answered by output, then `Ended`. The end of the worker's side cancels the command.
        6 Exec { job: CommandSpec },
        /// Answered by `Listening`, then `Incoming` for each connection.
        7 Listen,
        /// The rest of the stream is the connection's bytes.
        8 Accept { connection: u32 },
        /// Answered by `Ready`, at any time. `Hello` and `Ready` keep their form in every version.
        10 Hello,
        /// Gives the node's user all that the workspace holds. Answered by `Done`.
        11 OwnWorkspace,
        /// Answered like a `List` of the whole area. Later listings call its files unchanged for as long as they are.
        12 Remember { area: Area, except: Vec<Vec<u8>> },
        /// Answered by `Found` for each folder of the image that has half of a set's files, then by `Searched`.
        13 Search { sets: Vec<Vec<Vec<u8>>> },
        /// Answered by `Done` once no command is running.
        14 AwaitIdle,
        /// In place of `Prepare`: runs a service as its image would. Answered by its log as `Stdout`, by why it is not
        /// ready yet as `Stderr`, by `Done` once it is, and by `Ended`. With `others_ports`, it is not ready before a
        /// TCP port listens that is none of those.
        20 Serve {
            entrypoint: Vec<String>, run: CommandLine, ready: Option<CommandLine>, env: Vec<(String, String)>,
            user: String, folder: String, others_ports: Option<Vec<u16>>, disk_bytes: u64
        },
        /// Answered by `Done` if the service is running at a moment after the request.
        21 CheckService,
        /// Runs a command for a person, on a terminal of these rows and columns or else on pipes. Answered by `Done`
        /// once it runs, then as `Exec` is.
        22 Interact { job: CommandSpec, window: Option<(u16, u16)> },
        /// The rest of the stream is the input of that command.
        23 Input,
        /// Answered by `Done`.
        24 Resize { window: (u16, u16) },
        /// To a keeper: the layer has all its files. Answered by `LayerSize`.
        40 FinishLayer,
        /// To a keeper: makes the folder of one more sandbox. Answered by `Done`.
        41 AddUpper { name: String },
        /// Answered by `Done`.
        42 RemoveUpper { name: String },
    }

    /// What a container has to do with a layer, which lies at `workdir`, or else holds all the areas.
    enum LayerRole {
        0 None,
        /// The layer is a volume of this container, in which no command runs.
        1 Keeper,
        2 Overlay,
    }

    /// What a listing does with a folder that it would enter, if all in it is as the sandbox's layer has it.
    enum UntouchedFolders {
        0 Entered,
        /// It is listed as `Untouched`, unless it is in `except`.
        1 Named { except: Vec<Vec<u8>> },
    }

    /// What the commands' `HOME` starts as.
    enum HomeKind {
        0 Empty,
        /// `variable` is the `HOME` that the image sets, if it sets one.
        1 OfImage { variable: Option<String> },
    }

    /// Where a container's areas lie.
    enum AreaStorage {
        0 RootFileSystem,
        1 Volume,
    }

    /// Whether a listing enters the folders that it meets.
    enum Recursion {
        0 Off,
        1 On,
    }

    /// One thing for a `Put` to create.
    enum PutItem {
        /// Followed by `size` bare bytes.
        1 File { path: Vec<u8>, mode: u32, size: u64 },
        2 Symlink { path: Vec<u8>, target: Vec<u8> },
        3 Folder { path: Vec<u8> },
        4 End,
        /// Removes whatever is at the path, if anything.
        5 Remove { path: Vec<u8> },
        /// The files and folders that follow get this as the time of their last change.
        6 Date { unix_seconds: u64 },
    }

    enum CommandLine {
        1 Script { text: String },
        2 Argv { argv: Vec<String> },
    }

    enum GuestReply {
        1 Ready { version: u32 },
        2 Failed { fault: FaultKind, text: String },
        3 Done,
        4 Entry { path: Vec<u8>, kind: FileKind },
        /// `from` is the `path_key` of where the file was put.
        30 Moved { from: u64, to: Vec<u8> },
        /// Followed by `size` bare bytes.
        5 Content { size: u64, executable: bool },
        6 Stdout { bytes: Vec<u8> },
        7 Stderr { bytes: Vec<u8> },
        8 Ended { ending: Ending },
        9 Listening { port: u16 },
        10 Incoming { connection: u32 },
        /// Holds eight fields for each file and link.
        11 Identities { fields: Vec<u32> },
        /// `home` is the image's folder, if that is `HOME`. The time is the present, by the sandbox's clock.
        12 Prepared { home: Option<String>, warning: Option<String>, unix_seconds: u64 },
        /// Comes before `Ended` if the command ended by itself, and some of its processes had not.
        13 LeftRunning,
        14 Found { set: u32, folder: Vec<u8> },
        /// `whole` is false if the search stopped at a limit.
        15 Searched { whole: bool },
        40 LayerSize { put: u64, of_image: u64 },
    }

    enum FaultKind {
        1 Missing,
        /// The sandbox has used its share of the disk.
        2 Full,
        3 Other,
        /// The disk itself is full.
        4 NoSpace,
    }

    /// What a path is, without following links.
    enum FileKind {
        /// `unchanged` is true only if the file is certainly as it was last put at this path.
        1 File { size: u64, executable: bool, unchanged: bool },
        2 Symlink { target: Vec<u8> },
        3 Folder,
        /// A FIFO, a socket or a device.
        4 Other,
        /// A folder that was not entered. See [`UntouchedFolders`].
        5 Untouched,
    }

    enum Ending {
        1 Code { code: i32 },
        2 Signal { signal: i32 },
        3 NotStarted { reason: String },
        4 TimedOut,
        5 OutOfMemory,
        6 OutOfDisk,
        7 Cancelled,
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommandSpec {
    pub program: CommandLine,
    pub env: Vec<(String, String)>,
    pub stdin: Vec<u8>,
    pub merge_output: bool,
    pub timeout_ms: u64,
    /// The time between SIGTERM and SIGKILL, at the timeout or a cancel.
    pub grace_ms: u64,
    /// If the command exits with 0, what it left running lives until the next command ends.
    pub leave_running: bool,
}

impl Wire for CommandSpec {
    fn put(&self, out: &mut Vec<u8>) {
        self.program.put(out);
        self.env.put(out);
        self.stdin.put(out);
        self.merge_output.put(out);
        self.timeout_ms.put(out);
        self.grace_ms.put(out);
        self.leave_running.put(out);
    }
    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(CommandSpec {
            program: Wire::take(input)?,
            env: Wire::take(input)?,
            stdin: Wire::take(input)?,
            merge_output: Wire::take(input)?,
            timeout_ms: Wire::take(input)?,
            grace_ms: Wire::take(input)?,
            leave_running: Wire::take(input)?,
        })
    }
}
