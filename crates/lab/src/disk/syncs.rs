//! Sees the syncs of other processes, through seccomp's user notifications. That needs no
//! privilege, and slows no other system call.

#![expect(
    unsafe_code,
    reason = "the crates that wrap these calls need libseccomp, a C library"
)]

use std::fs::{self, Metadata};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::{io, thread};

use nix::errno::Errno;
use nix::libc::{self, seccomp_data, seccomp_notif, seccomp_notif_resp, sock_filter};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;

const SYNCS: [libc::c_long; 2] = [libc::SYS_fsync, libc::SYS_fdatasync];

/// Other calls that can make data durable. So can a file that is opened with `O_DSYNC`.
const OPAQUE: [libc::c_long; 5] = [
    libc::SYS_sync,
    libc::SYS_syncfs,
    libc::SYS_msync,
    libc::SYS_pwritev2,
    libc::SYS_io_uring_enter,
];

nix::ioctl_readwrite!(receive, b'!', 0, seccomp_notif);
nix::ioctl_readwrite!(respond, b'!', 1, seccomp_notif_resp);

/// A call that waits for [`Syncs::go_ahead`].
pub(super) struct Call {
    id: u64,
    /// The file as it was when the sync began. `None` if it is not known what the call covers.
    pub(super) file: Option<Metadata>,
}

pub(super) struct Syncs(OwnedFd);

impl Syncs {
    /// A filter belongs to one thread and all that it starts, so `start` gets a thread of its own.
    pub(super) fn of<T: Send>(start: impl FnOnce() -> T + Send) -> io::Result<(Self, T)> {
        let filtered = || Ok((Self::install()?, start()));
        let joined = thread::scope(|scope| scope.spawn(filtered).join());
        joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn install() -> io::Result<Self> {
        let mut filter = filter();
        let program = libc::sock_fprog {
            len: filter.len() as u16,
            filter: filter.as_mut_ptr(),
        };
        prctl::set_no_new_privs()?;
        // SAFETY: the program points to `len` instructions, which outlive the call.
        let listener = Errno::result(unsafe {
            libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
                &raw const program,
            )
        })?;
        // SAFETY: the call has just made this descriptor, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(listener as i32) }))
    }

    /// `None` once the last of the processes has ended.
    pub(super) fn next(&self) -> Option<Call> {
        while self.has_more() {
            let mut call = seccomp_notif {
                id: 0,
                pid: 0,
                flags: 0,
                data: seccomp_data {
                    nr: 0,
                    arch: 0,
                    instruction_pointer: 0,
                    args: [0; 6],
                },
            };
            // SAFETY: the request fills in the one zeroed struct that it is given.
            if unsafe { receive(self.0.as_raw_fd(), &raw mut call) }.is_err() {
                // The caller was killed meanwhile.
                continue;
            }
            let path = format!("/proc/{}/fd/{}", call.pid, call.data.args[0]);
            let is_sync = SYNCS.contains(&call.data.nr.into());
            return Some(Call {
                id: call.id,
                file: is_sync.then(|| fs::metadata(path).ok()).flatten(),
            });
        }
        None
    }

    /// Returns false if the caller waits no longer.
    pub(super) fn go_ahead(&self, call: &Call) -> bool {
        let mut answer = seccomp_notif_resp {
            id: call.id,
            val: 0,
            error: 0,
            flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        };
        // SAFETY: the request reads the one struct that it is given.
        unsafe { respond(self.0.as_raw_fd(), &raw mut answer) }.is_ok()
    }

    fn has_more(&self) -> bool {
        let mut listener = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        while poll(&mut listener, PollTimeout::NONE) == Err(Errno::EINTR) {}
        (listener[0].revents()).is_some_and(|events| events.contains(PollFlags::POLLIN))
    }
}

/// Classic BPF. Each test jumps over the notification that follows it, unless it holds.
fn filter() -> Vec<sock_filter> {
    let step = |code: u32, k: u32, skip: u8| sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip,
        k,
    };
    let load = |offset: usize| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0);
    let is_call = |number, skip| step(libc::BPF_JMP | libc::BPF_JEQ, number as u32, skip);
    let notify = step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0);
    let low_half = if cfg!(target_endian = "big") { 4 } else { 0 };
    let open_flags = std::mem::offset_of!(seccomp_data, args) + 2 * 8 + low_half;

    let mut filter = vec![load(std::mem::offset_of!(seccomp_data, nr))];
    for number in SYNCS.into_iter().chain(OPAQUE) {
        filter.extend([is_call(number, 1), notify]);
    }
    filter.extend([
        is_call(libc::SYS_openat, 3),
        load(open_flags),
        step(libc::BPF_JMP | libc::BPF_JSET, libc::O_DSYNC as u32, 1),
        notify,
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ]);
    filter
}
