//! `gpuform lsp`, with Neovim as its client, and with messages that are written here.

use std::io::{BufReader, Write};
use std::os::unix::fs::PermissionsExt;

use lsp_server::{Message, Notification, Request};
use serde_json::{Value, json};

use crate::harness::{Fleet, finish};

const BROKEN: &str = r#"resource "gpu_pool" "train" {
  accelerator = "H100"
  gpus = var.size +
  fabrik = true
  regions = ["us-east-1"]
}

output "nodes" {
  value = ["é😀", gpu_pool.train.nodes]
}
"#;

#[test]
fn neovim_with_the_manuals_settings_gets_every_feature() {
    let Some(neovim) = crate::tools::find("nvim") else { return };
    let manual = include_str!("../../docs/editors.md");
    let settings =
        manual.split("```lua\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    let fleet = Fleet::new(BROKEN);
    fleet.write("settings.lua", settings).write("drive.lua", include_str!("../editor/drive.lua"));
    fleet.write("variables.gpu.hcl", "\nvariable \"size\" { default = 16 }\n");
    let line =
        format!("'{}' --headless --clean -n --cmd 'filetype on' -l drive.lua", neovim.display());
    let seen = finish(&mut fleet.shell(&line), "").exits(0).json();

    for (topic, expected) in [
        ("broken", "syntax error"),
        ("broken", "4: there is no argument `fabrik` here\\ndid you mean `fabric`?"),
        ("blocks", "\"output\""),
        ("types", "\"gpu_pool\""),
        ("arguments", "\"accelerator\""),
        ("accelerators", "\"H200\""),
        ("regions", "\"us-west-2\""),
        ("variables", "[\"size\"]"),
        ("attributes", "\"nodes\""),
        ("argument_hover", "GPU model"),
        ("pool_hover", "aws us-east-1"),
        ("pool_hover", "2 x p5.48xlarge"),
        ("pool_hover", " an hour"),
        ("formatted", "gpus        = var.size"),
    ] {
        assert!(seen[topic].to_string().contains(expected), "{topic}: {}", seen[topic]);
    }
    assert!(seen["definition"]["uri"].as_str().unwrap().ends_with("/variables.gpu.hcl"));
    assert_eq!(seen["definition"]["range"]["start"], json!({ "line": 1, "character": 10 }));
    assert_eq!(fleet.read("main.gpu.hcl"), BROKEN);
}

/// The problems that the server finds in a file when it is opened.
fn problems_in(fleet: &Fleet, name: &str, options: Value) -> String {
    let mut server = fleet.command("lsp").stdin(std::process::Stdio::piped()).spawn().unwrap();
    let mut input = server.stdin.take().unwrap();
    let mut output = BufReader::new(server.stdout.take().unwrap());
    let uri = url::Url::from_file_path(fleet.path(name)).unwrap();
    let document =
        json!({ "uri": uri, "languageId": "hcl", "version": 1, "text": fleet.read(name) });
    let request = |id: i32, method: &str, parameters| {
        Message::from(Request::new(id.into(), method.to_owned(), parameters))
    };
    let notify =
        |method: &str, parameters| Message::from(Notification::new(method.to_owned(), parameters));
    for message in [
        request(1, "initialize", json!({ "capabilities": {}, "initializationOptions": options })),
        notify("initialized", json!({})),
        notify("textDocument/didChange", json!("nonsense")),
        request(2, "textDocument/hover", json!({})),
        notify("textDocument/didOpen", json!({ "textDocument": document })),
    ] {
        message.write(&mut input).unwrap();
    }
    let problems = loop {
        if let Message::Notification(published) = Message::read(&mut output).unwrap().unwrap()
            && published.params["uri"] == uri.as_str()
        {
            break published.params["diagnostics"].to_string();
        }
    };
    for message in [request(3, "shutdown", Value::Null), notify("exit", Value::Null)] {
        message.write(&mut input).and_then(|()| input.flush()).unwrap();
    }
    assert!(server.wait().unwrap().success());
    problems
}

#[test]
fn the_server_starts_no_plugin_unasked_fetches_nothing_and_calls_no_cloud() {
    let fleet = Fleet::new("provider \"acme\" {}\n");
    fleet.write("bin/gpuform-provider-acme", "#!/bin/sh\ntouch \"$HOME/started\"\n");
    std::fs::set_permissions(
        fleet.path("bin/gpuform-provider-acme"),
        PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    assert!(problems_in(&fleet, "main.gpu.hcl", Value::Null).contains("`acme` is not built in"));
    assert!(!fleet.path("started").exists());
    problems_in(&fleet, "main.gpu.hcl", json!({ "plugins": true }));
    assert!(fleet.path("started").exists());

    fleet.configure("module \"m\" { source = \"git::file:///absent\" }\n");
    assert!(problems_in(&fleet, "main.gpu.hcl", Value::Null).contains("has not been fetched"));

    // A module's values are checked with what its caller gives it.
    fleet.configure("module \"m\" {\nsource = \"./m\"\nmodel = \"H1000\"\n}\n");
    let pool = crate::harness::named("train", "accelerator = var.model; gpus = 8");
    fleet.write("m/main.gpu.hcl", format!("variable \"model\" {{}}\n{pool}"));
    assert!(problems_in(&fleet, "m/main.gpu.hcl", Value::Null).contains("H1000"));
    assert!(fleet.get("requests").is_empty() && !fleet.path("gpuform.lock").exists());
}
