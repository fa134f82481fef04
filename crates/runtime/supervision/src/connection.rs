//! The wire format: one byte, which may carry a descriptor, then a line of JSON. One byte comes back.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};

use crate::{Message, os};

const ONE_DESCRIPTOR: usize = rustix::cmsg_space!(ScmRights(1));

pub struct Connection {
    stream: UnixStream,
    /// The id of the process at the other end.
    pub peer: i32,
}

impl Connection {
    /// Makes a supervisor's socket, and returns its name too.
    pub fn listen() -> io::Result<(UnixListener, OsString)> {
        let name = format!("lanescope-{:016x}", RandomState::new().hash_one(std::process::id()));
        Ok((UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?, name.into()))
    }

    pub(crate) fn open(name: &OsStr) -> io::Result<Self> {
        Self::new(UnixStream::connect_addr(&SocketAddr::from_abstract_name(name.as_bytes())?)?)
    }

    /// Wraps a connected socket. Fails if the peer belongs to another user, since an abstract socket has no permissions
    /// of its own.
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        let peer = os::peer_credentials(&stream)?;
        if peer.uid != rustix::process::geteuid().as_raw() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(Self { stream, peer: peer.pid })
    }

    /// Sends a [`Message`] as JSON, and waits for the acknowledgement.
    pub(crate) fn send(&mut self, json: &str, descriptor: Option<BorrowedFd>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); ONE_DESCRIPTOR];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        retry_on_intr(|| sendmsg(&self.stream, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL))?;
        self.stream.write_all(format!("{json}\n").as_bytes())?;
        self.stream.read_exact(&mut [0])
    }

    pub fn receive(&mut self) -> io::Result<(Message, Option<File>)> {
        let mut space = [MaybeUninit::uninit(); ONE_DESCRIPTOR];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC;
        retry_on_intr(|| recvmsg(&self.stream, &mut [IoSliceMut::new(&mut [0])], &mut control, flags))?;
        let descriptor = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        let mut line = String::new();
        BufReader::new(&self.stream).read_line(&mut line)?;
        Ok((serde_json::from_str(&line)?, descriptor.map(File::from)))
    }

    pub fn acknowledge(&mut self) {
        // The sender may have been killed meanwhile.
        let _ = self.stream.write_all(&[0]);
    }

    /// Returns once the other end has closed the connection, as it does by dying.
    pub fn wait_for_close(&mut self) -> io::Result<()> {
        self.stream.read_to_end(&mut Vec::new()).map(drop)
    }
}
