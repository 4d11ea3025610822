//! `url codes`, `url shorten` and `url resolve`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use firndb::shorturl::{Coder, Scheme, Shortener};

use crate::tool::{FAILURE, NOT_FOUND, Tool, encodings};

const URL: &str = "https://example.com/";

#[test]
fn each_scheme_gives_the_librarys_codes() {
    for (name, scheme) in
        [("base62", Scheme::Base62), ("base32", Scheme::Base32), ("masked62", Scheme::MaskedBase62)]
    {
        let tool = Tool::new();
        let codes = Coder::new(scheme).codes(URL).map(|it| it.to_string());
        assert_eq!(tool.lines(&format!("url codes --scheme {name} {URL}")), codes);
        assert_eq!(tool.lines(&format!("url shorten --scheme {name} db {URL}")), codes[..1]);
        assert_eq!(tool.lines(&format!("url resolve db {}", codes[0])), [URL]);
        let links = Shortener::open(&tool.db(), "links").unwrap();
        assert_eq!(links.resolve(codes[0].parse().unwrap()).unwrap().unwrap(), URL);
        tool.run("url resolve db unused").fails(NOT_FOUND, "no link");
    }
    let salted = format!("url codes --scheme base32 --salt-prefix pre --salt-suffix post {URL}");
    assert_eq!(Tool::new().lines(&salted)[0], "2xxdxc");
}

#[test]
fn a_list_gives_a_code_a_line_in_any_encoding() {
    let urls = [URL, "https://example.org/é?q=1", URL];
    let codes = urls.map(|url| Coder::default().codes(url)[0].to_string());
    for file in encodings(&urls.join("\n")) {
        let tool = Tool::new();
        tool.write("list", file);
        assert_eq!(tool.lines("url shorten db --list list"), codes);
    }
}

#[test]
fn a_bad_url_stops_a_list_after_the_codes_before_it() {
    let tool = Tool::new();
    let run = tool.feed("url shorten db", format!("{URL}\njavascript:alert(1)\n{URL}more\n"));
    assert_eq!(run.fails(FAILURE, "line 2").0.stdout, b"DfrSwH\n");
    assert_eq!(tool.ok("scan db links"), format!("DfrSwH\t{URL}\n"));
}

#[test]
fn a_bad_url_creates_no_database() {
    let tool = Tool::new();
    tool.run("url shorten db ftp://example.com/").fails(FAILURE, "neither http nor https");
    tool.feed("url shorten db", "\nexample.com\n").fails(FAILURE, "line 2");
    tool.run("stats db").fails(FAILURE, "no database");
}

#[test]
fn a_code_is_printed_without_waiting_for_more_input() {
    let tool = Tool::new();
    let mut command = tool.command("url shorten db -");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.as_ref().unwrap().write_all(format!("{URL}\n").as_bytes()).unwrap();
    let code = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(code, "DfrSwH");
    assert!(child.wait().unwrap().success());
}
