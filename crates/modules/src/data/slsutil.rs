//! Small tools for templates.

use brine_render::merge::Strategy;
use brine_render::{Data, dict, items};

use super::entries;
use super::serializer::Serializer;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, Live, invalid};
use crate::scope::text_of;
use crate::source::{Source, Verification};

pub(crate) const MODULE: Module = Module {
    name: "slsutil",
    doc: "Small tools for templates. A `strategy` is `smart` or `recurse`, which merge at every depth;\n\
          `overwrite`, which replaces whole values; or `list`, which pairs them.",
    functions: &[],
    added: &[FUNCTIONS],
};

const MAX_BANNER_WIDTH: u32 = 1000;

functions!(
    /// Returns a new mapping, of `obj_b` over `obj_a`.
    fn merge(
        obj_a: Data,
        obj_b: Data,
        #[default("smart")] strategy: String,
        _renderer: Option<String>,
        merge_lists: bool,
    ) -> Answer<Live> {
        Ok(Live(strategy.parse::<Strategy>()?.merge(
            &obj_a,
            &obj_b,
            merge_lists,
        )?))
    }

    /// Merges a list of mappings. The later ones win.
    fn merge_all(
        lst: Data,
        #[default("smart")] strategy: String,
        _renderer: Option<String>,
        merge_lists: bool,
    ) -> Answer<Live> {
        let strategy: Strategy = strategy.parse()?;
        let all = items(&lst).ok_or_else(|| invalid("lst must be a list"))?;
        let over = |all, next| strategy.merge(&all, next, merge_lists);
        Ok(Live(all.iter().try_fold(dict::<Data, Data>([]), over)?))
    }

    /// Merges `upd` into `dest`, and returns that.
    fn update(
        dest: Data,
        upd: Data,
        #[default("True")] recursive_update: bool,
        merge_lists: bool,
    ) -> Answer<Live> {
        match brine_render::Dict::of(&dest).filter(|_| !recursive_update) {
            Some(flat) => entries(Some(&upd))
                .into_iter()
                .try_for_each(|(key, value)| flat.insert(key, value))?,
            None => brine_render::merge::update(&dest, &upd, merge_lists)?,
        }
        Ok(Live(dest))
    }

    /// Renders the file at `path`, or a `string`, as an SLS file is. Further arguments are variables.
    fn renderer(
        job: Job,
        path: Option<Source>,
        string: Option<String>,
        #[default("jinja|yaml")] default_renderer: String,
        #[keyword] saltenv: Option<String>,
        #[keywords] variables: Data,
    ) -> Answer<Live> {
        let job = job.scoped()?;
        let path = path.map(|path| path.within(saltenv.clone()));
        let (file, text) = match (&path, string) {
            (Some(source), None) => {
                let file = source
                    .in_tree(&job)
                    .map_or(source.file_name(), |(_, path)| path);
                (file, text_of(&source.fetch(&job, &Verification::none())?)?)
            }
            (None, Some(text)) => ("the string", text),
            _ => return Err(invalid("give one of path and string")),
        };
        let mut variables = entries(Some(&variables));
        let context = variables
            .iter()
            .find(|(name, _)| name.as_str() == Some("context"));
        variables.extend(entries(context.map(|(_, context)| context)));
        let variables = [
            brine_states::path_variables(file),
            vec![("sls".into(), "".into())],
            variables,
        ];
        let environment = job.environment(saltenv.as_deref());
        job.render_data(
            environment,
            file,
            &text,
            &default_renderer,
            variables.concat(),
        )
        .map(Live)
    }

    /// Returns data as `yaml` or `json`. Further arguments are those of Python's `yaml.dump` or
    /// `json.dumps` that change the layout.
    fn serialize(serializer: String, obj: Data, #[keywords] options: Data) -> Answer<String> {
        Serializer::named(&serializer)?.dump(&obj, &entries(Some(&options)))
    }

    /// Reads a text as `yaml` or `json`.
    fn deserialize(serializer: String, stream_or_string: String) -> Answer<Live> {
        Serializer::named(&serializer)?
            .load("the string", &stream_or_string)
            .map(Live)
    }

    /// Returns a box of comment lines, for the top of a managed file.
    fn banner(
        #[default("72")] width: u32,
        #[default("#")] commentchar: String,
        #[default("#")] borderchar: String,
        blockstart: Option<String>,
        blockend: Option<String>,
        #[default("THIS FILE IS MANAGED BY SALT - DO NOT EDIT")] title: String,
        #[default(
            "The contents of this file are managed by Salt. Any changes to this file may be overwritten automatically and without warning."
        )]
        text: String,
        newline: bool,
    ) -> Answer<String> {
        let (left, right) = (
            format!("{} ", commentchar.trim_end()),
            format!(" {}", commentchar.trim()),
        );
        let room = (width.min(MAX_BANNER_WIDTH) as usize)
            .checked_sub(left.len() + right.len())
            .filter(|room| *room > 0);
        let room = room.ok_or_else(|| invalid("the width leaves no room for text"))?;
        let wrap = |text: &str| {
            let mut lines: Vec<String> = Vec::new();
            for word in text.split_whitespace() {
                match lines
                    .last_mut()
                    .filter(|line| line.chars().count() + word.chars().count() < room)
                {
                    Some(line) => line.extend([" ", word]),
                    None => lines.push(word.to_owned()),
                }
            }
            lines
        };
        let border = format!(
            "{commentchar}{}{}",
            String::from_iter(borderchar.chars().take(1)).repeat(room + 2),
            commentchar.trim()
        );
        let blank = || format!("{left}{:room$}{right}", "");
        let titles = wrap(&title)
            .into_iter()
            .map(|line| format!("{left}{line:^room$}{right}"));
        let texts = wrap(&text)
            .into_iter()
            .map(|line| format!("{left}{line:room$}{right}"));
        let lines = blockstart
            .into_iter()
            .chain([border.clone(), blank()])
            .chain(titles)
            .chain([blank()])
            .chain(texts);
        let lines = lines
            .chain([border])
            .chain(blockend)
            .chain(newline.then(String::new));
        Ok(Vec::from_iter(lines).join("\n"))
    }

    /// Returns one of two values, by whether `value` is true.
    fn boolstr(
        value: Data,
        #[default("true")] r#true: Data,
        #[default("false")] r#false: Data,
    ) -> Answer<Live> {
        Ok(Live(if value.is_true() { r#true } else { r#false }))
    }

    /// Returns whether the tree has a file.
    fn file_exists(job: Job, path: String, saltenv: Option<String>) -> Answer<bool> {
        let job = job.scoped()?;
        Ok(job
            .files()?
            .has_file(job.environment(saltenv.as_deref()), &path))
    }

    /// Returns whether the tree has a folder.
    fn dir_exists(job: Job, path: String, saltenv: Option<String>) -> Answer<bool> {
        let job = job.scoped()?;
        Ok(job
            .files()?
            .has_folder(job.environment(saltenv.as_deref()), &path))
    }

    /// Returns whether the tree has a file or a folder.
    fn path_exists(job: Job, path: String, saltenv: Option<String>) -> Answer<bool> {
        Ok(file_exists(job.clone(), path.clone(), saltenv.clone())?
            || dir_exists(job, path, saltenv)?)
    }

    /// Returns the path of the first of `filenames` in `startpath`, or in the nearest folder above it.
    fn findup(
        job: Job,
        startpath: String,
        filenames: Vec<String>,
        saltenv: Option<String>,
    ) -> Answer<String> {
        for folder in std::path::Path::new(&startpath).ancestors() {
            for name in &filenames {
                let path = folder.join(name).to_string_lossy().into_owned();
                if path_exists(job.clone(), path.clone(), saltenv.clone())? {
                    return Ok(path);
                }
            }
        }
        Err("File pattern(s) not found in path ancestry".into())
    }
);
