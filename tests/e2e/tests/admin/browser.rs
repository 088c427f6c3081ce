//! Chromium, driven through its DevTools protocol. It can look up no name.

use std::{fs, net::TcpStream, path::Path, process::Command, time::Duration};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use edge_limiter_e2e::{Result, json};
use edge_limiter_testbed::{eventually, instance::Setup, process::Process};
use serde_json::Value;
use tungstenite::WebSocket;

pub(crate) struct Browser {
    socket: WebSocket<TcpStream>,
    session: Value,
    calls: u64,
    /// Exceptions, and what the browser refused to load or run.
    pub(crate) complaints: Vec<Value>,
    process: Process,
}

impl Browser {
    pub(crate) fn open(folder: &Setup, url: &str) -> Result<Self> {
        let flags = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking \
                     --disable-component-update --no-proxy-server --remote-debugging-port=0 --window-size=1400,1400";
        let mut command = Command::new("chromium");
        command
            .args(flags.split_whitespace())
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        command.arg(format!("--user-data-dir={}", folder.path("profile").display()));
        let mut process = Process::start(&mut command, &folder.path("chromium.log"))?;
        let endpoint = process.wait_until("Chromium", |process| {
            Some(process.log().split_once("listening on ws://")?.1.split_once('\n')?.0.to_owned())
        })?;
        let stream = TcpStream::connect(endpoint.split('/').next().unwrap_or_default())?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        let (socket, _) = tungstenite::client(format!("ws://{endpoint}"), stream)?;

        let mut browser =
            Self { socket, session: json!(""), calls: 0, complaints: Vec::new(), process };
        let target =
            browser.call("Target.createTarget", json!({"url": "about:blank"}))?["targetId"].take();
        browser.session = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))?["sessionId"].take();
        for method in ["Runtime.enable", "Log.enable"] {
            browser.call(method, json!({}))?;
        }
        browser.call("Page.navigate", json!({"url": url}))?;
        Ok(browser)
    }

    pub(crate) fn evaluate(&mut self, script: &str) -> Result<Value> {
        let options = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", options)?;
        ensure!(answer["exceptionDetails"].is_null(), "{script}: {answer}");
        Ok(answer["result"]["value"].take())
    }

    /// Types into a form's field, and submits it.
    pub(crate) fn submit(&mut self, form: &str, text: &str) -> Result<()> {
        self.evaluate(&format!("document.querySelector('{form} input').select()"))?;
        self.call("Input.insertText", json!({"text": text}))?;
        self.evaluate(&format!("document.querySelector('{form} button').click()")).map(drop)
    }

    /// Waits until the element can be seen and says `text`.
    pub(crate) fn wait_for(&mut self, selector: &str, text: &str) -> Result<()> {
        let script = format!(
            "[...document.querySelectorAll('{selector}')].find(node => node.checkVisibility())?.innerText"
        );
        let mut seen = Value::Null;
        let waited = eventually(text, || {
            seen = self.evaluate(&script)?;
            Ok(seen.as_str().is_some_and(|seen| seen.contains(text)))
        });
        waited.with_context(|| format!("{selector} says {seen}; {:?}", self.complaints))
    }

    pub(crate) fn photograph(&mut self, file: &Path) -> Result<()> {
        let image = self.call("Page.captureScreenshot", json!({"captureBeyondViewport": true}))?;
        Ok(fs::write(file, BASE64_STANDARD.decode(image["data"].as_str().unwrap_or_default())?)?)
    }

    pub(crate) fn call(&mut self, method: &str, parameters: Value) -> Result<Value> {
        self.calls += 1;
        let call = json!({"id": self.calls, "sessionId": self.session, "method": method, "params": parameters});
        self.socket.send(call.to_string().into())?;
        loop {
            let mut message: Value = serde_json::from_slice(&self.socket.read()?.into_data())?;
            if message["id"] == self.calls {
                ensure!(message["error"].is_null(), "{method}: {message}");
                return Ok(message["result"].take());
            }
            if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["source"] == "security"
            {
                self.complaints.push(message);
            }
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.session = json!("");
        if self.call("Browser.close", json!({})).is_ok() {
            drop(self.process.wait());
        }
    }
}
