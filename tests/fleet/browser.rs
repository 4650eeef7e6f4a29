//! Chromium, driven through WebDriver.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::Child;

use brine_lab::wait_for;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, Uid};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Result;
use crate::web::{curl, tool};

/// WebDriver's name for the id of an element, and its code for the key.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
pub(crate) const ENTER: &str = "\u{e007}";

pub(crate) struct Browser {
    driver: Child,
    /// The URL of the session.
    session: String,
    _folder: TempDir,
}

impl Browser {
    pub(crate) fn start() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let log = folder.path().join("driver.log");
        let mut command = tool("chromedriver");
        command
            .arg("--port=0")
            .env("HOME", folder.path())
            .env("TMPDIR", folder.path());
        let driver = command
            .stdout(File::create(&log)?)
            .stderr(std::process::Stdio::null())
            .process_group(0)
            .spawn();
        let driver = driver.map_err(|error| {
            format!("cannot run chromedriver, which scripts/test installs: {error}")
        })?;
        let mut browser = Self {
            driver,
            session: String::new(),
            _folder: folder,
        };
        let port: u16 = wait_for("chromedriver's port", || {
            fs::read_to_string(&log)
                .ok()?
                .split_once("successfully on port ")?
                .1
                .split_once('.')?
                .0
                .parse()
                .ok()
        })?;
        browser.session = format!("http://127.0.0.1:{port}/session");
        // No name resolves, so it reaches nothing but the test's own addresses.
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
            "--window-size=1300,1400",
        ];
        // As root it does not start with its sandbox.
        args.extend(Uid::effective().is_root().then_some("--no-sandbox"));
        let wanted = json!({"acceptInsecureCerts": true, "goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let started = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}))?;
        browser.session += &format!(
            "/{}",
            started["sessionId"].as_str().ok_or("there is no session")?
        );
        Ok(browser)
    }

    fn post(&self, path: &str, body: Value) -> Result<Value> {
        let reply = curl(tool("curl").args([
            &format!("{}{path}", self.session),
            "--json",
            &body.to_string(),
        ]))?;
        match reply.status {
            200 => Ok(reply.json()["value"].take()),
            _ => Err(format!("{path}: {:.300}", reply.body).into()),
        }
    }

    pub(crate) fn open(&self, url: &str) -> Result {
        self.post("/url", json!({"url": url})).map(drop)
    }

    /// What the script returns, or what its promise comes to.
    pub(crate) fn evaluate(&self, script: &str) -> Result<Value> {
        self.post("/execute/sync", json!({"script": script, "args": []}))
    }

    /// Waits until the page has such an element, and that takes the action.
    fn act(&self, xpath: &str, action: &str, body: Value) -> Result {
        let mut last = None;
        let attempt = || {
            let found = self.post("/element", json!({"using": "xpath", "value": xpath}))?;
            self.post(
                &format!(
                    "/element/{}/{action}",
                    found[ELEMENT].as_str().unwrap_or_default()
                ),
                body.clone(),
            )
        };
        let done = wait_for(xpath, || attempt().map_err(|error| last = Some(error)).ok());
        done.map(drop).map_err(|late| {
            format!("{late}: {last:?}. The page says: {}", self.text("body")).into()
        })
    }

    /// Clicks the link or the button with this text, which is in the open dialog if there is one.
    pub(crate) fn click(&self, text: &str) -> Result {
        let within = "[ancestor::dialog[@open] or not(//dialog[@open] or ancestor::dialog)]";
        self.act(
            &format!("//*[self::a or self::button][text()='{text}'][not(@disabled)]{within}"),
            "click",
            json!({}),
        )
    }

    pub(crate) fn fill(&self, name: &str, text: &str) -> Result {
        let field = format!("//input[@name='{name}' or @aria-label='{name}']");
        // Control and A choose all that the field holds, and the last key lets Control go.
        self.act(
            &field,
            "value",
            json!({"text": format!("\u{e009}a\u{e000}{text}")}),
        )
    }

    /// Presses keys, wherever the focus is.
    pub(crate) fn press(&self, keys: &str) -> Result {
        let actions =
            Vec::from_iter(keys.chars().flat_map(|key| {
                ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}))
            }));
        self.post(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": actions}]}),
        )
        .map(drop)
    }

    /// What a person reads in the elements that match, with single spaces.
    pub(crate) fn text(&self, selector: &str) -> String {
        let script = format!(
            "return [...document.querySelectorAll({})].map((one) => one.innerText).join(' ')",
            json!(selector)
        );
        let text = self.evaluate(&script).unwrap_or_default();
        Vec::from_iter(text.as_str().unwrap_or_default().split_whitespace()).join(" ")
    }

    pub(crate) fn wait_for(&self, selector: &str, words: &str) -> Result {
        let shown = wait_for(&format!("{words:?} in {selector}"), || {
            self.text(selector).contains(words).then_some(())
        });
        shown.map_err(|late| format!("{late}. The page says: {}", self.text("body")).into())
    }

    /// The faults of scripts, and what the content security policy has stopped, since the last call.
    pub(crate) fn faults(&self) -> Result<Vec<Value>> {
        let mut all = self
            .post("/se/log", json!({"type": "browser"}))?
            .as_array()
            .cloned()
            .unwrap_or_default();
        all.retain(|entry| entry["source"] != "network");
        Ok(all)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // The first lets Chromium end its own processes. The others fail only if it is gone already.
        drop(curl(tool("curl").args(["-X", "DELETE", &self.session])));
        let _ = killpg(
            Pid::from_raw(self.driver.id().cast_signed()),
            Signal::SIGKILL,
        );
        drop(self.driver.wait());
    }
}
