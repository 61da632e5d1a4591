//! `gpuform lsp`: a language server. It calls no cloud, fetches nothing, and reads no state.

mod analysis;
mod completion;
mod documents;
mod navigation;
mod outline;
mod repair;

use std::collections::BTreeSet;
use std::path::PathBuf;

use gpuform_core::catalog::Catalog;
use gpuform_lang::diagnostic::{self, Diagnostic, Severity};
use lsp_server::{Connection, ErrorCode, Message, Notification, Request, Response};
use lsp_types::notification::{self, Notification as _};
use lsp_types::request::{self, Request as _};
use lsp_types::{self as lsp, OneOf, TextDocumentSyncKind};
use serde_json::{Value as Json, json};

use self::analysis::Analyst;
use self::documents::{Cursor, Documents, path_of, range_of, uri_of};
use super::{Exit, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// Accepted because many editors add it; there is no other transport
    #[arg(long, hide = true)]
    stdio: bool,
}

pub fn run() -> Outcome {
    let failure = |error: &dyn std::fmt::Display| Diagnostic::error(format!("lsp: {error}"));
    let (connection, threads) = Connection::stdio();
    let parameters =
        connection.initialize(json!(capabilities())).map_err(|error| failure(&error))?;
    let mut server = Server {
        documents: Documents::default(),
        analyst: Analyst { starts_plugins: parameters["initializationOptions"]["plugins"] == true },
        catalog: Catalog::built_in()?,
        edited_folders: BTreeSet::new(),
        flagged_files: BTreeSet::new(),
    };
    for message in &connection.receiver {
        let mut replies = Vec::<Message>::new();
        match message {
            Message::Request(request) => {
                if connection.handle_shutdown(&request).map_err(|error| failure(&error))? {
                    break;
                }
                replies.push(server.answer(request).into());
            }
            Message::Notification(notification) => server.note(notification),
            Message::Response(_) => {}
        }
        // While the user types faster than this, only the last text is checked.
        if connection.receiver.is_empty() {
            replies.extend(server.check_edited().into_iter().map(Message::from));
        }
        for reply in replies {
            connection.sender.send(reply).map_err(|error| failure(&error))?;
        }
    }
    drop(connection);
    threads.join().map_err(|error| failure(&error))?;
    Ok(Exit::Done)
}

fn capabilities() -> lsp::ServerCapabilities {
    let sync = lsp::TextDocumentSyncOptions {
        open_close: Some(true),
        change: Some(TextDocumentSyncKind::FULL),
        ..Default::default()
    };
    lsp::ServerCapabilities {
        text_document_sync: Some(sync.into()),
        completion_provider: Some(lsp::CompletionOptions {
            trigger_characters: Some(vec![".".to_owned(), "\"".to_owned()]),
            ..Default::default()
        }),
        hover_provider: Some(true.into()),
        definition_provider: Some(OneOf::Left(true)),
        document_formatting_provider: Some(OneOf::Left(true)),
        ..Default::default()
    }
}

struct Server {
    documents: Documents,
    analyst: Analyst,
    catalog: Catalog,
    edited_folders: BTreeSet<PathBuf>,
    /// The files that the editor shows problems in, which it has to be told to clear.
    flagged_files: BTreeSet<PathBuf>,
}

impl Server {
    fn note(&mut self, message: Notification) {
        use notification::{DidChangeTextDocument, DidCloseTextDocument, DidOpenTextDocument};
        let edit = match message.method.as_str() {
            DidOpenTextDocument::METHOD => {
                parse(message.params).map(|open: lsp::DidOpenTextDocumentParams| {
                    (open.text_document.uri, Some(open.text_document.text))
                })
            }
            DidChangeTextDocument::METHOD => {
                parse(message.params).and_then(|mut change: lsp::DidChangeTextDocumentParams| {
                    Some((change.text_document.uri, Some(change.content_changes.pop()?.text)))
                })
            }
            DidCloseTextDocument::METHOD => parse(message.params)
                .map(|close: lsp::DidCloseTextDocumentParams| (close.text_document.uri, None)),
            _ => None,
        };
        if let Some((uri, text)) = edit
            && let Some(path) = self.documents.set(&uri, text)
        {
            self.edited_folders.extend(path.parent().map(PathBuf::from));
        }
    }

    fn answer(&self, request: Request) -> Response {
        let cursor = || self.documents.cursor(&parse(request.params.clone())?);
        let result = match request.method.as_str() {
            request::Completion::METHOD => {
                json!(cursor().map(|cursor| completion::complete(
                    &cursor,
                    &self.documents,
                    &self.catalog
                )))
            }
            request::HoverRequest::METHOD => json!(cursor().and_then(|cursor| self.hover(&cursor))),
            request::GotoDefinition::METHOD => {
                json!(cursor().and_then(|cursor| navigation::definition(&cursor, &self.documents)))
            }
            request::Formatting::METHOD => {
                json!(parse(request.params.clone()).and_then(|asked| self.format(&asked)))
            }
            method => {
                let code = ErrorCode::MethodNotFound as i32;
                return Response::new_err(request.id, code, format!("there is no {method}"));
            }
        };
        Response::new_ok(request.id, result)
    }

    fn hover(&self, cursor: &Cursor) -> Option<lsp::Hover> {
        let value = navigation::describe(cursor, &self.documents, &self.analyst)?;
        let markup = lsp::MarkupContent { kind: lsp::MarkupKind::Markdown, value };
        Some(lsp::Hover { contents: lsp::HoverContents::Markup(markup), range: None })
    }

    /// A file that does not parse is left as it is.
    fn format(&self, asked: &lsp::DocumentFormattingParams) -> Option<Vec<lsp::TextEdit>> {
        let text = self.documents.text(&path_of(&asked.text_document.uri)?)?;
        let formatted = gpuform_lang::format::format(&diagnostic::source("", &text)).ok()?;
        if formatted == text {
            return Some(Vec::new());
        }
        Some(vec![lsp::TextEdit::new(range_of(&text, 0..text.len()), formatted)])
    }

    fn check_edited(&mut self) -> Vec<Notification> {
        let mut notifications = Vec::new();
        for folder in std::mem::take(&mut self.edited_folders) {
            let mut findings = self.analyst.check(&folder, &self.documents);
            for path in self.documents.paths_in(&folder) {
                findings.by_file.entry(path).or_default();
            }
            let is_covered = |path: &PathBuf| {
                path.parent().is_some_and(|parent| findings.folders.contains(parent))
            };
            let cleared: Vec<PathBuf> = self.flagged_files.extract_if(.., is_covered).collect();
            for path in cleared {
                findings.by_file.entry(path).or_default();
            }
            for (path, problems) in findings.by_file {
                let Some(uri) = self.documents.uri(&path).or_else(|| uri_of(&path)) else {
                    continue;
                };
                if !problems.is_empty() {
                    self.flagged_files.insert(path);
                }
                let parameters = lsp::PublishDiagnosticsParams::new(
                    uri,
                    problems.iter().map(for_editor).collect(),
                    None,
                );
                notifications.push(Notification::new(
                    notification::PublishDiagnostics::METHOD.to_owned(),
                    parameters,
                ));
            }
        }
        notifications
    }
}

fn parse<T: serde::de::DeserializeOwned>(parameters: Json) -> Option<T> {
    serde_json::from_value(parameters).ok()
}

fn for_editor(problem: &Diagnostic) -> lsp::Diagnostic {
    let range = problem.span.as_ref().map(|span| range_of(span.source.inner(), span.range.clone()));
    lsp::Diagnostic {
        range: range.unwrap_or_default(),
        severity: Some(match problem.severity {
            Severity::Error => lsp::DiagnosticSeverity::ERROR,
            Severity::Warning => lsp::DiagnosticSeverity::WARNING,
        }),
        source: Some("gpuform".to_owned()),
        message: match &problem.help {
            Some(help) => format!("{}\n{help}", problem.summary),
            None => problem.summary.clone(),
        },
        ..Default::default()
    }
}
