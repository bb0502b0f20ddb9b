//! `confstorm config`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use confstorm_proto::Md5;
use serde_json::Value;

use crate::support::process::{Process, Server, confstorm, outcome_of};

fn config(server: &Server, arguments: &str, input: impl AsRef<[u8]>) -> (i32, String, String) {
    let mut command = confstorm();
    command.arg("config").args(arguments.split(' ')).args(["--server", &server.address.to_string()]);
    let (code, output, errors) = outcome_of(&mut command, input.as_ref());
    (code, String::from_utf8(output).unwrap(), errors)
}

#[track_caller]
fn printed(server: &Server, arguments: &str) -> String {
    let (code, output, errors) = config(server, arguments, "");
    assert_eq!(code, 0, "{arguments}: {errors}");
    output
}

#[test]
fn content_from_a_file_or_standard_input_comes_back_byte_for_byte() {
    let (server, content) = (Server::start(&[]), "\u{feff}a: 😀\r\n  \n\n ");
    let file = server.directory.path().join("in.yaml");
    std::fs::write(&file, content).unwrap();
    printed(&server, &format!("publish a.yaml --file {} --namespace dev --group G", file.display()));
    assert_eq!(config(&server, "publish b", content), (0, String::new(), String::new()));
    assert_eq!(
        [printed(&server, "get a.yaml -n dev -g G"), printed(&server, "get b --namespace public")],
        [content; 2]
    );
    let described: Value = serde_json::from_str(&printed(&server, "get a.yaml -n dev -g G --json")).unwrap();
    assert_eq!(
        (&described["type"], &described["md5"]),
        (&"yaml".into(), &Md5::of(content).to_string().into())
    );
    printed(&server, "remove b");
    assert_eq!(
        config(&server, "get b", ""),
        (1, String::new(), "there is no config b in group DEFAULT_GROUP\n".into())
    );
}

#[test]
fn betas_tags_and_compare_and_swap_have_flags() {
    let server = Server::start(&[]);
    for version in ["formal", "beta --beta-ips 192.0.2.1,192.0.2.2", "blue --tag blue"] {
        printed(&server, &format!("publish k --content {version}"));
    }
    let served = || ["get k", "get k --ip 192.0.2.2", "get k --tag blue"].map(|get| printed(&server, get));
    assert_eq!(served(), ["formal", "beta", "blue"]);
    printed(&server, "remove k --beta");
    printed(&server, "remove k --tag blue");
    let swap = format!("publish k --cas {}", Md5::of("formal").to_string().to_uppercase());
    assert_eq!([config(&server, &swap, "won").0, config(&server, &swap, "lost").0], [0, 1]);
    assert_eq!(served(), ["won"; 3]);
}

#[test]
fn bad_input_names_its_cause_and_stores_nothing() {
    let server = Server::start(&[]);
    for (arguments, input, cause) in [
        ("publish k", &b"\xff\xfea\0"[..], "not UTF-8"),
        ("publish k", b" \n", "blank"),
        ("publish k", &vec![b'x'; 11 << 20], "over the limit"),
        ("publish a/b", b"x", "dataId may hold only"),
        ("publish k --file missing", b"", "cannot read missing"),
        ("publish k --cas 1", b"x", "32 hex digits"),
        ("import", b"no zip", "zip"),
        ("import --namespace null", b"", "no safe id"),
        ("export --group=", b"", "group is required"),
        ("get k --server https://127.0.0.1:1", b"", "write each server as https://"),
    ] {
        let (code, _, error) = config(&server, arguments, input);
        assert!(code == 2 && error.contains(cause), "{arguments}: {error}");
    }
    assert_eq!(server.stats()["revision"], 0);
}

#[test]
fn a_watch_prints_the_value_and_each_change() {
    let server = Server::start(&[]);
    printed(&server, "publish k --content 1");
    let mut command = confstorm();
    command
        .args(["config", "watch", "k", "--json", "--count", "2"])
        .env("CONFSTORM_SERVER", server.address.to_string());
    let mut watch = Process(command.stdout(Stdio::piped()).spawn().unwrap());
    let lines = BufReader::new(watch.0.stdout.take().unwrap()).lines();
    let mut changes = ["publish k --content 2", "remove k"].into_iter();
    let content = |line: std::io::Result<String>| {
        changes.next().into_iter().for_each(|change| _ = printed(&server, change));
        serde_json::from_str::<Value>(&line.unwrap()).unwrap()["content"].take()
    };
    assert_eq!(lines.map(content).collect::<Vec<_>>(), ["1".into(), "2".into(), Value::Null]);
    assert!(watch.0.wait().unwrap().success());
}

#[test]
fn an_export_imports_into_another_server_and_a_clash_fails_by_default() {
    let [from, to] = [(); 2].map(|()| Server::start(&[]));
    for key in ["b.json -g G", "a.yml -g G", "c"] {
        printed(&from, &format!("publish {key} --content x"));
    }
    let zip = from.directory.path().join("all.zip").display().to_string();
    let link = from.directory.path().join("link");
    std::os::unix::fs::symlink(&zip, &link).unwrap();
    printed(&from, &format!("export {zip}"));
    printed(&from, &format!("export {}", link.display()));
    assert!(link.is_symlink());
    assert_eq!(printed(&to, &format!("import --file {zip}")), "3 stored, 0 skipped\n");
    assert_eq!(printed(&to, "list"), "DEFAULT_GROUP\tc\ttext\nG\ta.yml\tyaml\nG\tb.json\tjson\n");
    assert_eq!(printed(&to, "list *.json --group G*"), "G\tb.json\tjson\n");
    let (code, _, error) = config(&to, "import", std::fs::read(&zip).unwrap());
    assert!(code == 1 && error.contains("--policy"));
    assert_eq!(printed(&to, &format!("import {zip} --policy SKIP")), "0 stored, 3 skipped\n");
    assert!(config(&to, &format!("import {zip} -n missing"), "").2.contains("no namespace"));
}
