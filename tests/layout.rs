//! No two sibling modules of a crate import each other. Modules and items under `#[cfg(test)]` are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::TokenTree::{self, Group, Ident, Punct};
use proc_macro2::{Delimiter, TokenStream};

/// The segments of a path. A module's own path starts at the root of its crate.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    /// Every path that the module writes.
    paths: Vec<Segments>,
    /// The paths of its `use` items, each with the name that it binds. A glob binds `*`.
    imports: Vec<(String, Segments)>,
    definitions: BTreeSet<String>,
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

fn is_braces(token: &TokenTree) -> bool {
    matches!(token, Group(group) if group.delimiter() == Delimiter::Brace)
}

/// Expands the path or `use` tree at the start of `tokens` into `found`.
fn expand(tokens: &[TokenTree], mut path: Segments, found: &mut Vec<(String, Segments)>) {
    match tokens {
        [Ident(name), Punct(a), Punct(b), rest @ ..] if [a.as_char(), b.as_char()] == [':'; 2] => {
            path.push(name.to_string());
            expand(rest, path, found);
        }
        [Group(group), ..] => {
            let list = Vec::from_iter(group.stream());
            list.split(|token| token.to_string() == ",").for_each(|tree| expand(tree, path.clone(), found));
        }
        [last, rest @ ..] => {
            path.extend(Some(last.to_string()).filter(|last| last != "self"));
            let alias = rest.get(1).filter(|_| rest[0].to_string() == "as").map(ToString::to_string);
            found.push((alias.or(path.last().cloned()).unwrap_or_default(), path));
        }
        [] => {}
    }
}

impl Crate {
    fn read_file(&mut self, file: &Path, module: &[String], folder: &Path) {
        self.read(fs::read_to_string(file).unwrap().parse().unwrap(), module, folder);
    }

    /// `folder` holds the files of the module's children.
    fn read(&mut self, tokens: TokenStream, module: &[String], folder: &Path) {
        let (tokens, mut at) = (Vec::from_iter(tokens), 0);
        let length_of_item = |item: &[TokenTree]| item.iter().position(|it| is_braces(it) || it.to_string() == ";");
        self.0.entry(module.to_vec()).or_default();
        while at < tokens.len() {
            let (own, mut found) = (self.0.get_mut(module).unwrap(), Vec::new());
            match &tokens[at..] {
                [Punct(_), Group(attribute), item @ ..] if attribute.to_string().replace(' ', "") == "[cfg(test)]" => {
                    at += 2 + length_of_item(item).unwrap_or(item.len());
                }
                [Ident(word), Ident(name), body, ..] if word == "mod" => {
                    let (child, folder) = ([module, &[name.to_string()]].concat(), folder.join(name.to_string()));
                    match body {
                        Group(body) => self.read(body.stream(), &child, &folder),
                        _ if folder.join("mod.rs").exists() => self.read_file(&folder.join("mod.rs"), &child, &folder),
                        _ => self.read_file(&folder.with_extension("rs"), &child, &folder),
                    }
                    at += 2;
                }
                [Ident(word), tree @ ..] if word == "use" => expand(tree, Vec::new(), &mut own.imports),
                [Ident(word), ..] if word == "crate" || word == "super" => {
                    expand(&tokens[at..], Vec::new(), &mut found);
                    own.paths.extend(found.into_iter().map(|(_, path)| path));
                    // The second `super` of `super::super` starts no path.
                    at += 3 * tokens[at..].iter().step_by(3).skip(1).take_while(|it| it.to_string() == "super").count();
                }
                [Ident(word), Ident(name), ..]
                    if ["const", "enum", "fn", "static", "struct", "trait", "type"].iter().any(|it| word == it) =>
                {
                    own.definitions.insert(name.to_string());
                }
                [Group(group), ..] => self.read(group.stream(), module, folder),
                _ => {}
            }
            at += 1;
        }
    }

    /// The module that defines what `path` names inside `module`. Re-exports are followed.
    fn resolve(&self, mut module: Segments, path: &[String]) -> Segments {
        for (at, segment) in path.iter().enumerate() {
            let (imports, child) = (&self.0[&module].imports, [&module[..], &path[at..=at]].concat());
            match segment.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                "*" => break,
                _ if self.0.contains_key(&child) => module = child,
                _ if at == 0 => break,
                _ => {
                    if let Some((_, source)) = imports.iter().find(|(name, _)| name == segment) {
                        return self.resolve(module, &[source, &path[at + 1..]].concat());
                    }
                    let globs = imports.iter().filter(|(name, _)| name == "*");
                    let mut sources = globs.map(|(_, source)| self.resolve(module.clone(), source));
                    return sources.find(|source| self.0[source].definitions.contains(segment)).unwrap_or(module);
                }
            }
        }
        module
    }
}

/// One line for each pair of modules under the folder `src` that import each other.
fn cycles(src: &Path) -> Vec<String> {
    let (mut parsed, mut imports) = (Crate::default(), BTreeMap::new());
    parsed.read_file(&src.join("lib.rs"), &[], src);
    for (from, path) in parsed.0.iter().flat_map(|(name, module)| module.paths.iter().map(move |path| (name, path))) {
        let to = parsed.resolve(from.clone(), path);
        if let Some(fork) = from.iter().zip(&to).position(|(a, b)| a != b) {
            let siblings = (from[..=fork].join("::"), to[..=fork].join("::"));
            imports.insert(siblings, format!("{} uses {}", from.join("::"), path.join("::")));
        }
    }
    let once_each = imports.iter().filter(|((a, b), _)| a < b);
    Vec::from_iter(
        once_each.filter_map(|((a, b), there)| {
            imports.get(&(b.clone(), a.clone())).map(|back| format!("{there}, and {back}"))
        }),
    )
}

#[test]
fn no_two_modules_of_a_crate_import_each_other() {
    let (root, mut found) = (Path::new(env!("CARGO_MANIFEST_DIR")), Vec::new());
    let folders = [root, &root.join("backends")].map(|parent| parent.read_dir().unwrap().map(|it| it.unwrap().path()));
    for src in folders.into_iter().flatten().chain([root.to_owned()]).map(|folder| folder.join("src")) {
        if src.join("lib.rs").exists() {
            found.extend(cycles(&src).iter().map(|cycle| format!("{}: {cycle}", src.display())));
        }
    }
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn a_cycle_is_found_through_a_re_export_or_a_child_but_not_through_a_test() {
    let src = tempfile::tempdir().unwrap();
    for (b, expected) in [
        ("use crate::{Renamed, c};", &["a uses super::b::B, and b uses crate::Renamed"][..]),
        ("mod x { fn f() { vec![super::super::f()]; } }", &["a uses super::b::B, and b::x uses super::super::f"]),
        ("#[cfg(test)] mod tests { use crate::a::A; }", &[]),
    ] {
        let a = "use super::b::B; pub struct A; pub fn f() {}";
        let text = format!("pub use a::{{A as Renamed, *}}; mod a {{ {a} }} mod b {{ {b} }} mod c {{}}");
        fs::write(src.path().join("lib.rs"), text).unwrap();
        assert_eq!(cycles(src.path()), expected);
    }
}
