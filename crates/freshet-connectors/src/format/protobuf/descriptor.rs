//! Finds a message's description in a `.proto` file or a descriptor set.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use freshet_data::{Error, Field, Result};
use prost_reflect::{DescriptorPool, FieldDescriptor, MessageDescriptor};
use protox::Compiler;
use protox::file::{File, FileResolver, GoogleFileResolver};

use crate::PathPolicy;
use crate::utf8::is_utf16;

/// The parser goes down the stack for each level.
const MAX_NESTING: usize = 100;

pub fn load(file: &str, imports: &str, paths: &Arc<PathPolicy>) -> Result<DescriptorPool> {
    let path = Path::new(file);
    if path.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("proto")) {
        return DescriptorPool::decode(&paths.read(path)?[..]).map_err(|error| {
            Error::failed(format!("{file} is not a whole descriptor set: {error}"))
                .with_hint("make one with protoc --include_imports --descriptor_set_out, or name a .proto file")
        });
    }
    // Says why the file cannot be read, where the search below would only not find it.
    paths.read(path)?;
    let mut folders: Vec<_> =
        imports.split(';').map(str::trim).filter(|folder| !folder.is_empty()).map(PathBuf::from).collect();
    let root = folders.iter().find(|folder| path.starts_with(folder)).cloned();
    let root = root.unwrap_or_else(|| path.parent().unwrap_or(path).to_owned());
    let name = path.strip_prefix(&root).expect("it is under its root").to_owned();
    folders.insert(0, root);
    let mut compiler = Compiler::with_file_resolver(Folders { folders, paths: paths.clone() });
    compiler.open_file(name).map_err(|error| Error::failed(format!("cannot read {file}: {error:?}")))?;
    Ok(compiler.descriptor_pool())
}

struct Folders {
    folders: Vec<PathBuf>,
    paths: Arc<PathPolicy>,
}

impl FileResolver for Folders {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if let Ok(known) = GoogleFileResolver::new().open_file(name) {
            return Ok(known);
        }
        for folder in &self.folders {
            let path = self.paths.check(&folder.join(name)).map_err(protox::Error::new)?;
            if path.exists() {
                let bytes = self.paths.read(&path).map_err(protox::Error::new)?;
                if is_utf16(&bytes) {
                    return Err(protox::Error::new(format!("{name} is in UTF-16; save it as UTF-8")));
                }
                // As for protoc, comments may be in any encoding. To the parser only a line feed ends one.
                let source = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
                if nesting(&source) > MAX_NESTING {
                    return Err(protox::Error::new(format!("{name} nests more than {MAX_NESTING} deep")));
                }
                return File::from_source(name, source.trim_start_matches('\u{feff}'));
            }
        }
        Err(protox::Error::file_not_found(name))
    }
}

/// The deepest nesting of brackets outside comments and strings.
fn nesting(source: &str) -> usize {
    let tokens = regex::Regex::new(r#"//.*|(?s:/\*.*?\*/)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[{}\[\]<>]"#)
        .expect("a valid pattern");
    let depths = tokens.find_iter(source).scan(0_usize, |depth, token| {
        match token.as_str() {
            "{" | "[" | "<" => *depth += 1,
            "}" | "]" | ">" => *depth = depth.saturating_sub(1),
            _ => {}
        }
        Some(*depth)
    });
    depths.max().unwrap_or_default()
}

/// The message with this Java class or full name.
pub fn find(pool: &DescriptorPool, class: &str) -> Result<MessageDescriptor> {
    let dotted = class.trim().replace('$', ".");
    let by_class = pool.all_messages().find(|message| java_class(message).replace('$', ".") == dotted);
    by_class.or_else(|| pool.get_message_by_name(&dotted)).ok_or_else(|| {
        let own = pool
            .all_messages()
            .filter(|message| !message.is_map_entry() && message.package_name() != "google.protobuf");
        let classes: Vec<_> = own.take(20).map(|message| java_class(&message)).collect();
        Error::invalid(format!("the protobuf schema has no message \"{class}\""))
            .with_hint(format!("it has {}", if classes.is_empty() { "none".into() } else { classes.join(", ") }))
    })
}

/// As `protoc` names it.
fn java_class(message: &MessageDescriptor) -> String {
    let file = message.parent_file();
    let options = file.file_descriptor_proto().options.clone().unwrap_or_default();
    let inner = message.full_name()[file.package_name().len()..].trim_start_matches('.').replace('.', "$");
    let package = options.java_package.as_deref().unwrap_or(file.package_name());
    let package = if package.is_empty() { String::new() } else { format!("{package}.") };
    if options.java_multiple_files() {
        return package + &inner;
    }
    let outer = options.java_outer_classname.unwrap_or_else(|| {
        let stem = file.name().rsplit('/').next().unwrap_or_default().trim_end_matches(".proto");
        let mut starts_word = true;
        let letters = stem.chars().filter_map(|c| {
            let upper = std::mem::replace(&mut starts_word, !c.is_ascii_alphabetic());
            c.is_ascii_alphanumeric().then(|| if upper { c.to_ascii_uppercase() } else { c })
        });
        let (outer, pool): (String, _) = (letters.collect(), file.parent_pool());
        let is_taken = pool.all_messages().any(|other| other.name() == outer && other.parent_file() == file)
            || pool.all_enums().any(|other| other.name() == outer && other.parent_file() == file)
            || file.services().any(|other| other.name() == outer);
        outer + if is_taken { "OuterClass" } else { "" }
    });
    format!("{package}{outer}${inner}")
}

/// The field that a column, or a field of a `ROW`, stands for.
pub fn member(message: &MessageDescriptor, field: &Field) -> Result<FieldDescriptor> {
    let member = message.get_field_by_name(&field.name).ok_or_else(|| {
        let members: Vec<_> = message.fields().collect();
        Error::invalid(format!("the message {} has no such field", message.full_name()))
            .suggest(&field.name, members.iter().map(FieldDescriptor::name))
    })?;
    if member.is_group() { Err(Error::invalid("groups are not supported")) } else { Ok(member) }
}
