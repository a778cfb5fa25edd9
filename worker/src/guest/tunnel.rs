//! Listens on loopback, and pipes each connection to the worker.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use super::channel::Stream;
use super::message::GuestReply;
use super::sys;
use super::threads::{lock, small_thread};

/// Further connections wait in the kernel's queue.
const MOST_CONNECTIONS: usize = 128;
const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct PortForwarder(Mutex<Connections>);

#[derive(Default)]
struct Connections {
    last: u32,
    /// The connections that the worker has been told of and has not taken, each with the port that it came to.
    waiting: HashMap<u32, (u16, TcpStream)>,
    piped: usize,
}

impl PortForwarder {
    pub fn listen(&self, stream: &Stream) -> io::Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        stream.send(&GuestReply::Listening { port })?;
        let outcome = self.announce(stream, &listener, port);
        lock(&self.0).waiting.retain(|_, (came_to, _)| *came_to != port);
        outcome
    }

    fn announce(&self, stream: &Stream, listener: &TcpListener, port: u16) -> io::Result<()> {
        while !stream.at_eof() {
            if sys::readable(&[listener.as_fd()], TICK)? != [true] {
                continue;
            }
            let mut connections = lock(&self.0);
            let has_room = connections.waiting.len() + connections.piped < MOST_CONNECTIONS;
            let Some(Ok((socket, _))) = has_room.then(|| listener.accept()) else {
                drop(connections);
                stream.pause(TICK / 10);
                continue;
            };
            let connection = connections.last.wrapping_add(1);
            connections.last = connection;
            connections.waiting.insert(connection, (port, socket));
            drop(connections);
            stream.send(&GuestReply::Incoming { connection })?;
        }
        Ok(())
    }

    /// Never fails, since a reply would be taken for the connection's bytes. Closing the stream tells the worker.
    pub fn pipe(&self, stream: &Stream, connection: u32) -> io::Result<()> {
        let mut connections = lock(&self.0);
        let Some((_, socket)) = connections.waiting.remove(&connection) else { return Ok(()) };
        connections.piped += 1;
        drop(connections);
        let _ = both_ways(stream, &socket);
        lock(&self.0).piped -= 1;
        Ok(())
    }
}

fn both_ways(stream: &Stream, socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    thread::scope(|scope| {
        small_thread().spawn_scoped(scope, || {
            if io::copy(&mut &*socket, &mut &*stream).and_then(|_| stream.send_eof()).is_err() {
                stream.close();
            }
            stream.release();
        })?;
        if io::copy(&mut &*stream, &mut &*socket).and_then(|_| socket.shutdown(Shutdown::Write)).is_ok() {
            stream.wait_closed();
        }
        socket.shutdown(Shutdown::Both)
    })
}
