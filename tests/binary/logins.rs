//! A second listener that asks for a login, with kcat, whose librdkafka has SCRAM.

use std::process::Command;

use tempfile::TempDir;

use crate::support::process::{Port, Process, Server, trift, write_file};

#[test]
fn every_mechanism_admits_the_right_password_and_no_other() {
    let (home, port) = (TempDir::new().unwrap(), Port::reserve());
    let (password, record) = (write_file(&home, "password", "a,b=c\n"), write_file(&home, "record", "hello\n"));
    let listener = format!("outside={},security=sasl-plaintext", port.address());
    let _broker =
        Server::broker(&["--listener", &listener, "--admin-password-file", &password, "--super-user=ANONYMOUS"]);
    let kcat = |mechanism: &str, password: &str, arguments: &[&str]| {
        let mut command = Command::new("kcat");
        command.args(["-b", &port.address(), "-Xsecurity.protocol=sasl_plaintext", "-Xsasl.username=admin"]);
        Process::spawn(
            command
                .args([format!("-Xsasl.mechanism={mechanism}"), format!("-Xsasl.password={password}")])
                .args(arguments),
        )
    };
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        kcat(mechanism, "a,b=c", &["-P", "-t", mechanism, "-l", &record]).expect_success();
        assert_eq!(kcat(mechanism, "a,b=c", &["-C", "-e", "-q", "-t", mechanism]).expect_success(), "hello\n");
        kcat(mechanism, "wrong", &["-L"]).logged_after("the user name or the password is wrong");
    }
}

#[test]
fn a_listener_that_authenticates_nobody_stays_on_loopback() {
    let home = TempDir::new().unwrap();
    let mut command = trift(&["broker"]);
    command.current_dir(&home).env("TRIFT_LISTENER", "a=127.0.0.1:0;b=0.0.0.0:0,security=tls");
    Process::spawn(&mut command).expect_failure(&["--listener 0.0.0.0:0", "--insecure"]);
}
