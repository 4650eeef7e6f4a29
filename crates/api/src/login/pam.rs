//! Asks the host's PAM stack. The library is loaded on first use, so only those who use it need it.

#![expect(unsafe_code, reason = "PAM has only a C interface")]

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::net::IpAddr;
use std::ptr;
use std::sync::LazyLock;

use anyhow::{anyhow, ensure};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use nix::libc;
use zeroize::Zeroizing;

const SUCCESS: c_int = 0;
const CONVERSATION_FAILED: c_int = 19;
const DISALLOW_EMPTY_PASSWORD: c_int = 1;
const ITEM_USER: c_int = 2;
const ITEM_REMOTE_HOST: c_int = 4;
const ITEM_FAIL_DELAY: c_int = 10;
const PROMPT_FOR_SECRET: c_int = 1;
const MAX_MESSAGES: usize = 32;

type Handle = *mut c_void;

#[repr(C)]
struct Message {
    style: c_int,
    text: *const c_char,
}

#[repr(C)]
struct Answer {
    text: *mut c_char,
    code: c_int,
}

#[repr(C)]
struct Conversation {
    converse:
        unsafe extern "C" fn(c_int, *const *const Message, *mut *mut Answer, *mut c_void) -> c_int,
    password: *mut c_void,
}

struct Pam {
    start: unsafe extern "C" fn(
        *const c_char,
        *const c_char,
        *const Conversation,
        *mut Handle,
    ) -> c_int,
    set_item: unsafe extern "C" fn(Handle, c_int, *const c_void) -> c_int,
    get_item: unsafe extern "C" fn(Handle, c_int, *mut *const c_void) -> c_int,
    authenticate: unsafe extern "C" fn(Handle, c_int) -> c_int,
    check_account: unsafe extern "C" fn(Handle, c_int) -> c_int,
    end: unsafe extern "C" fn(Handle, c_int) -> c_int,
    _library: Library,
}

static PAM: LazyLock<Result<Pam, libloading::Error>> = LazyLock::new(|| {
    // SAFETY: these are the signatures of <security/pam_appl.h>, and the library is never unloaded.
    unsafe {
        let library = Library::open(Some("libpam.so.0"), RTLD_NOW | RTLD_GLOBAL)?;
        // As for a program that was linked against it.
        let process = Library::this();
        Ok(Pam {
            start: *process.get(b"pam_start\0")?,
            set_item: *process.get(b"pam_set_item\0")?,
            get_item: *process.get(b"pam_get_item\0")?,
            authenticate: *process.get(b"pam_authenticate\0")?,
            check_account: *process.get(b"pam_acct_mgmt\0")?,
            end: *process.get(b"pam_end\0")?,
            _library: library,
        })
    }
});

/// The user's name as the host spells it, if the password is right and the account is usable.
pub(super) fn authenticate(
    service: &str,
    name: &str,
    password: &str,
    from: IpAddr,
) -> anyhow::Result<Option<String>> {
    let pam = PAM
        .as_ref()
        .map_err(|error| anyhow!("cannot load PAM: {error}"))?;
    let service = CString::new(service)?;
    let name = CString::new(name)?;
    let host = CString::new(from.to_string())?;
    let password = Zeroizing::new([password.as_bytes(), b"\0"].concat());
    let conversation = Conversation {
        converse,
        password: password.as_ptr().cast_mut().cast(),
    };
    let mut handle = ptr::null_mut();
    let mut user = ptr::null();
    // SAFETY: every string ends in a NUL, and they and the conversation outlive the handle. That is
    // used by this thread alone, only after a successful start, and not after its end. The user's
    // name belongs to it, and is copied before then.
    let name = unsafe {
        let mut status = (pam.start)(service.as_ptr(), name.as_ptr(), &conversation, &mut handle);
        ensure!(
            status == SUCCESS,
            "PAM cannot start the service {service:?}: error {status}"
        );
        let steps: [&mut dyn FnMut() -> c_int; 5] = [
            &mut || (pam.set_item)(handle, ITEM_FAIL_DELAY, no_delay as *const c_void),
            &mut || (pam.set_item)(handle, ITEM_REMOTE_HOST, host.as_ptr().cast()),
            &mut || (pam.authenticate)(handle, DISALLOW_EMPTY_PASSWORD),
            &mut || (pam.check_account)(handle, DISALLOW_EMPTY_PASSWORD),
            &mut || (pam.get_item)(handle, ITEM_USER, &mut user),
        ];
        status = steps
            .into_iter()
            .map(|step| step())
            .find(|status| *status != SUCCESS)
            .unwrap_or(SUCCESS);
        let name =
            (status == SUCCESS && !user.is_null()).then(|| CStr::from_ptr(user.cast()).to_owned());
        (pam.end)(handle, status);
        name
    };
    // A directory may take `ANN` for `ann`, who must not get another entry's grants that way.
    let canonical = |name: String| {
        nix::unistd::User::from_name(&name)
            .ok()
            .flatten()
            .map_or(name, |user| user.name)
    };
    Ok(name.and_then(|name| name.into_string().ok()).map(canonical))
}

/// Takes the place of PAM's pause after a wrong password. The lack of that pause would confirm the
/// password of a user without grants, such as root, and the API has limits of its own.
extern "C" fn no_delay(_status: c_int, _micros: c_uint, _data: *mut c_void) {}

/// Answers each prompt for a secret with the password, and all else with nothing.
unsafe extern "C" fn converse(
    count: c_int,
    messages: *const *const Message,
    out: *mut *mut Answer,
    password: *mut c_void,
) -> c_int {
    let count = usize::try_from(count).unwrap_or(0);
    if !(1..=MAX_MESSAGES).contains(&count) || messages.is_null() || out.is_null() {
        return CONVERSATION_FAILED;
    }
    // SAFETY: Linux-PAM passes `count` pointers to messages, and the string that the conversation
    // holds. It frees the answers and their texts, which must thus come from the C allocator.
    unsafe {
        let answers = libc::calloc(count, size_of::<Answer>()).cast::<Answer>();
        if answers.is_null() {
            return CONVERSATION_FAILED;
        }
        for index in 0..count {
            if (*messages.add(index))
                .as_ref()
                .is_some_and(|one| one.style == PROMPT_FOR_SECRET)
            {
                (*answers.add(index)).text = libc::strdup(password.cast());
            }
        }
        *out = answers;
    }
    SUCCESS
}
