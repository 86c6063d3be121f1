//! Microsoft's emulator of Azure Blob Storage, as a real process.

use object_store::ClientOptions;
use object_store::azure::{
    AzureAccessKey, AzureAuthorizer, AzureCredential, MicrosoftAzureBuilder,
};
use object_store::client::{HttpConnector, HttpRequest, ReqwestConnector};

use super::servers::{block_on, program};
use super::{Files, Process, Sandbox, objects};

const ACCOUNT: &str = "testaccount";
/// The words `test-account-key`, in Base64.
const KEY: &str = "dGVzdC1hY2NvdW50LWtleQ==";

/// An emulator with the account `testaccount`, and the container `lake` in it.
pub struct Azurite {
    url: String,
    _process: Process,
}

impl Azurite {
    /// Starts the emulator, and puts the warehouse of the sandbox's processes into its container.
    pub fn start(sandbox: &mut Sandbox) -> Self {
        // The emulator prints its address to stdout, and a process is watched on stderr.
        let mut command = sandbox.command("sh");
        command
            .args(["-c", "exec \"$@\" >&2", "-", &program("azurite")])
            .args(["--blobHost", "127.0.0.1", "--blobPort", "0"])
            .args(["--disableTelemetry", "--inMemoryPersistence", "--silent"])
            .arg("--skipApiVersionCheck")
            .env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{KEY}"));
        let mut process = Process::start(&mut command);
        let azurite = Self {
            url: process.wait_for_line("successfully listens on "),
            _process: process,
        };
        azurite.send_put("lake?restype=container", "");

        sandbox.set("AZURE_STORAGE_USE_EMULATOR", "true");
        sandbox.set("AZURITE_BLOB_STORAGE_URL", &azurite.url);
        sandbox.set("AZURE_STORAGE_ACCOUNT_NAME", ACCOUNT);
        sandbox.set("AZURE_STORAGE_ACCOUNT_KEY", KEY);
        sandbox.set("REDEAL_WAREHOUSE", "az://lake/warehouse");
        azurite
    }

    /// The URL of the account.
    pub fn endpoint(&self) -> String {
        format!("{}/{ACCOUNT}", self.url)
    }

    /// Stores a text under a key, which may be one that object_store cannot name. The key is
    /// escaped for a URL.
    pub fn put(&self, key: &str, text: &str) {
        self.send_put(&format!("lake/{key}"), text);
    }

    fn send_put(&self, target: &str, body: &str) {
        let mut request = HttpRequest::new(body.to_owned().into());
        *request.method_mut() = "PUT".parse().unwrap();
        *request.uri_mut() = format!("{}/{target}", self.endpoint()).parse().unwrap();
        let headers = request.headers_mut();
        headers.insert("content-length", body.len().into());
        headers.insert("x-ms-blob-type", "BlockBlob".parse().unwrap());
        let credential = AzureCredential::AccessKey(AzureAccessKey::try_new(KEY).unwrap());
        AzureAuthorizer::new(&credential, ACCOUNT).authorize(&mut request);

        let options = ClientOptions::new().with_allow_http(true);
        let client = ReqwestConnector::default().connect(&options).unwrap();
        let response = block_on(client.execute(request)).unwrap();
        assert!(response.status().is_success(), "{target}: {response:?}");
    }

    /// The objects below a prefix, by the rest of their keys.
    pub fn files(&self, prefix: &str) -> Files {
        let client = MicrosoftAzureBuilder::new()
            .with_endpoint(self.endpoint())
            .with_allow_http(true)
            .with_account(ACCOUNT)
            .with_access_key(KEY)
            .with_container_name("lake")
            .build()
            .unwrap();
        objects::below(&client, prefix)
    }
}
