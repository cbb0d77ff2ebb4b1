//! The terminal's size, and its keys as they are pressed.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;

const CTRL_C: u8 = 3;
const CTRL_D: u8 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Size {
    pub(super) lines: usize,
    pub(super) columns: usize,
}

/// While it lives, keys are not echoed and Ctrl-C is a key like any other.
pub(crate) struct Terminal {
    /// Standard input without its buffer, which would keep keys from the next prompt.
    keys: File,
    before: libc::termios,
}

impl Terminal {
    pub(crate) fn take() -> io::Result<Self> {
        let keys = io::stdin().as_fd().try_clone_to_owned()?.into();
        // SAFETY: a `termios` is only integers, so zeros are one. The call gets a pointer to it, and keeps none.
        let (before, status) = unsafe {
            let mut before = std::mem::zeroed();
            let status = libc::tcgetattr(libc::STDIN_FILENO, &mut before);
            (before, status)
        };
        if status != 0 {
            return Err(io::Error::last_os_error());
        }
        let mut mode = before;
        mode.c_lflag &= !(libc::ICANON | libc::ECHO | libc::ISIG);
        // A read gives what there is, and never waits.
        (mode.c_cc[libc::VMIN], mode.c_cc[libc::VTIME]) = (0, 0);
        set_mode(&mode).map(|()| Self { keys, before })
    }

    pub(super) fn asks_to_stop(&mut self) -> bool {
        let mut key = [0];
        loop {
            match self.keys.read(&mut key) {
                Ok(0) => return false,
                Ok(_) if !matches!(key[0], b'q' | b'Q' | CTRL_C | CTRL_D) => {}
                _ => return true,
            }
        }
    }

    pub(super) fn size(&self) -> Size {
        let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: this request writes one `winsize` through its pointer, or nothing if it fails.
        unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &mut size) };
        let or = |given: u16, usual| if given == 0 { usual } else { given.into() };
        Size { lines: or(size.ws_row, 24), columns: or(size.ws_col, 80) }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // It fails only for a terminal that is gone.
        let _ = set_mode(&self.before);
    }
}

fn set_mode(mode: &libc::termios) -> io::Result<()> {
    // SAFETY: the call only reads a live `termios`.
    let status = unsafe { libc::tcsetattr(libc::STDIN_FILENO, libc::TCSANOW, mode) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
