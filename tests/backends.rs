//! The contract that every state backend keeps. S3 is played by moto, Blob Storage by Azurite, and
//! Google Cloud Storage by the server in `support`.

#![cfg(all(feature = "aws", feature = "azure", feature = "gcp"))]

#[expect(dead_code, reason = "the binary's own file, of which only the table of buckets is needed")]
#[path = "../src/built_in.rs"]
mod built_in;
#[expect(dead_code, reason = "only the tests through the binary look inside the server")]
#[path = "support/object_server.rs"]
mod object_server;
#[path = "support/tools.rs"]
mod tools;

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use gpuform_core::state::{BackendConfig, LockWait, Store};
use gpuform_lang::config::backend;
use gpuform_lang::diagnostic::source;
use object_store::azure::{AzureAccessKey, AzureAuthorizer, AzureCredential};
use object_store::client::{HttpRequest, HttpRequestBody};

use self::object_server::ObjectServer;

/// Any text in Base64 will do.
const AZURE_KEY: &str = "YS1rZXktb2YtdGhlLXRlc3Rz";

fn backend(name: &str, arguments: &str) -> BackendConfig {
    let block =
        backend::in_file(&source("test", format!("backend \"{name}\" {{\n{arguments}\n}}\n")));
    let config = BackendConfig::new(block.unwrap(), built_in::BUCKETS, true).unwrap();
    assert_eq!(config.name(), name);
    config
}

/// Another program that serves on loopback, until this is dropped.
struct Server {
    child: Child,
    url: String,
}

impl Server {
    /// `arguments` end with the flag that takes the port.
    fn start(program: &str, arguments: &str) -> Option<Self> {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new(tools::find(program)?);
        command.args(arguments.split(' ')).arg(address.port().to_string());
        command.env("AZURITE_ACCOUNTS", format!("acme:{AZURE_KEY}"));
        command.current_dir(std::env::temp_dir()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut server = Self { child: command.spawn().unwrap(), url: format!("http://{address}") };
        while TcpStream::connect(address).is_err() {
            assert!(server.child.try_wait().unwrap().is_none(), "{program} has exited");
            std::thread::sleep(Duration::from_millis(50));
        }
        Some(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

/// Makes a bucket or a container, which no backend does.
async fn create(url: String, azure_key: Option<&str>) {
    let mut request = HttpRequest::new(HttpRequestBody::empty());
    *request.method_mut() = reqwest::Method::PUT;
    *request.uri_mut() = url.parse().unwrap();
    if let Some(key) = azure_key {
        let credential = AzureCredential::AccessKey(AzureAccessKey::try_new(key).unwrap());
        AzureAuthorizer::new(&credential, "acme").try_authorize(&mut request).unwrap();
    }
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    client
        .put(url)
        .headers(request.headers().clone())
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();
}

async fn lock(config: &BackendConfig, workspace: &str) -> Store {
    config.lock(workspace, &LockWait::new(Duration::ZERO)).await.unwrap()
}

fn write(store: &Store, name: &str, text: &str) {
    store.backend.put(name, Some(text.to_owned())).unwrap();
}

async fn finish(store: Store) {
    store.backend.publish("apply").await.unwrap();
    store.backend.release().await.unwrap();
}

/// What another run would read, as `name=text` for each file.
async fn read(config: &BackendConfig, workspace: &str) -> Vec<String> {
    let files = config.read(workspace).await.unwrap().backend.files().unwrap();
    files.iter().map(|(name, text)| format!("{name}={text}")).collect()
}

async fn a_workspace_starts_empty(config: &BackendConfig) {
    assert!(read(config, "new").await.is_empty());
    assert!(!config.workspaces().await.unwrap().contains("new"));
}

async fn what_is_published_is_read_back_exactly(config: &BackendConfig) {
    let store = lock(config, "kept").await;
    write(&store, "a[%22é%22].json", "first");
    write(&store, "a[%22é%22].json", "two\nlines\n");
    write(&store, "outputs/b.json", "output");
    write(&store, "gone.json", "soon");
    write(&store, "notes.txt", "not state");
    store.backend.put("gone.json", None).unwrap();
    store.backend.put("never.json", None).unwrap();
    finish(store).await;
    assert_eq!(
        read(config, "kept").await,
        ["a[%22é%22].json=two\nlines\n", "outputs/b.json=output"]
    );
    assert!(config.workspaces().await.unwrap().contains("kept"));
}

async fn a_checkpoint_outlives_a_run_that_never_publishes(config: &BackendConfig) {
    let store = lock(config, "crashed").await;
    write(&store, "a.json", "decided");
    store.backend.checkpoint().await.unwrap();
    store.backend.release().await.unwrap();
    drop(store);
    assert_eq!(read(config, "crashed").await, ["a.json=decided"]);
}

async fn one_run_holds_a_workspace_and_no_other_workspace(config: &BackendConfig) {
    let first = lock(config, "one").await;
    first.backend.confirm_held().await.unwrap();
    let refusal = config.lock("one", &LockWait::new(Duration::ZERO)).await.err().unwrap();
    assert!(refusal.summary.contains("is locked"), "{refusal}");

    let other = lock(config, "two").await;
    write(&first, "a.json", "one");
    write(&other, "a.json", "two");
    finish(other).await;
    finish(first).await;
    assert_eq!(read(config, "one").await, ["a.json=one"]);
    assert_eq!(read(config, "two").await, ["a.json=two"]);
    finish(lock(config, "one").await).await;
}

async fn a_cleared_workspace_is_gone(config: &BackendConfig) {
    let store = lock(config, "brief").await;
    write(&store, "a.json", "text");
    finish(store).await;
    let store = lock(config, "brief").await;
    store.backend.clear().unwrap();
    finish(store).await;
    assert!(read(config, "brief").await.is_empty());
    let left = config.workspaces().await.unwrap();
    assert!(!left.contains("brief") && left.contains("kept"), "{left:?}");
    let store = lock(config, "brief").await;
    store.backend.clear().unwrap();
    finish(store).await;
}

/// Only for a backend that several machines share. Another folder stands for another machine.
async fn another_machine_reads_a_checkpoint_and_cannot_take_the_lock(config: &BackendConfig) {
    let home = std::env::current_dir().unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    let store = lock(config, "shared").await;
    write(&store, "a.json", "decided");
    store.backend.checkpoint().await.unwrap();

    std::env::set_current_dir(elsewhere.path()).unwrap();
    assert_eq!(read(config, "shared").await, ["a.json=decided"]);
    let refusal = config.lock("shared", &LockWait::new(Duration::ZERO)).await.err().unwrap();
    assert!(
        refusal.summary.contains("is locked") && !refusal.summary.contains("this folder"),
        "{refusal}"
    );

    std::env::set_current_dir(home).unwrap();
    finish(store).await;
    std::env::set_current_dir(elsewhere.path()).unwrap();
    finish(lock(config, "shared").await).await;
}

async fn a_run_whose_lock_is_lifted_can_save_nothing_more(config: &BackendConfig) {
    let store = lock(config, "lifted").await;
    let claim = config.holder("lifted").await.unwrap().unwrap();
    config.unlock("lifted", "another id").await.unwrap();
    store.backend.confirm_held().await.unwrap();

    config.unlock("lifted", &claim.id).await.unwrap();
    assert!(config.holder("lifted").await.unwrap().is_none());
    assert!(store.backend.confirm_held().await.is_err());
    let written = store.backend.put("a.json", Some("late".to_owned()));
    assert!(written.and(store.backend.publish("apply").await).is_err());
    assert!(read(config, "lifted").await.is_empty());
}

async fn keeps_the_contract(config: BackendConfig) {
    let folder = tempfile::tempdir().unwrap();
    std::env::set_current_dir(folder.path()).unwrap();
    a_workspace_starts_empty(&config).await;
    what_is_published_is_read_back_exactly(&config).await;
    a_checkpoint_outlives_a_run_that_never_publishes(&config).await;
    one_run_holds_a_workspace_and_no_other_workspace(&config).await;
    a_cleared_workspace_is_gone(&config).await;
    if config.lease().is_some() {
        a_run_whose_lock_is_lifted_can_save_nothing_more(&config).await;
        another_machine_reads_a_checkpoint_and_cannot_take_the_lock(&config).await;
    }
    std::env::set_current_dir(std::env::temp_dir()).unwrap();
}

/// It is one test, because a backend works in the process's current folder.
#[test]
fn every_backend_keeps_the_contract() {
    let remote = tempfile::tempdir().unwrap();
    let created =
        Command::new("git").args(["init", "--quiet", "--bare"]).arg(remote.path()).status();
    assert!(created.unwrap().success());
    let own = ObjectServer::start();
    let moto = Server::start("moto_server", "--host 127.0.0.1 --port");
    let azurite = Server::start(
        "azurite-blob",
        "--inMemoryPersistence --disableTelemetry --silent --blobHost 127.0.0.1 --blobPort",
    );
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        keeps_the_contract(backend("local", "")).await;
        keeps_the_contract(backend("git", &format!("remote = {:?}", remote.path()))).await;
        keeps_the_contract(backend("gcs", &own.arguments("gcs", "a/folder"))).await;
        if let Some(Server { url, .. }) = &moto {
            create(format!("{url}/state"), None).await;
            let arguments =
                own.arguments("s3", "a/folder").replace(&own.url, url) + "encrypt = true";
            keeps_the_contract(backend("s3", &arguments)).await;
        }
        if let Some(Server { url, .. }) = &azurite {
            create(format!("{url}/acme/state?restype=container"), Some(AZURE_KEY)).await;
            let arguments = format!(
                "storage_account_name = \"acme\"\ncontainer_name = \"state\"\nkey = \"a/folder\"\n\
                 access_key = \"{AZURE_KEY}\"\nendpoint = \"{url}/acme\""
            );
            keeps_the_contract(backend("azurerm", &arguments)).await;
        }
    });
}
