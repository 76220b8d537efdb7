//! The shard of a Slurm task: its place in a job array, among the tasks of an `srun`, or both.

use anyhow::{Context, Result, ensure};

use super::Shard;

/// `variable` looks up the environment. A task that is alone has no shard.
pub fn shard(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Shard>> {
    let optional = |name: &str| {
        let parse =
            |text: String| text.parse::<u32>().ok().with_context(|| format!("{name} is `{text}`, not a number"));
        variable(name).map(parse).transpose()
    };
    let required = |name: &str| optional(name)?.with_context(|| format!("{name} is not set"));

    let (mut position, mut count) = (0, 1);
    if let Some(id) = optional("SLURM_ARRAY_TASK_ID")? {
        let (first, step) = (required("SLURM_ARRAY_TASK_MIN")?, optional("SLURM_ARRAY_TASK_STEP")?.unwrap_or(1).max(1));
        count = required("SLURM_ARRAY_TASK_COUNT")?;
        let steps = |id: u32| id.checked_sub(first).filter(|offset| offset % step == 0).map(|offset| offset / step);
        // Slurm does not pass the list, so a task of `--array=1,5,7` cannot know how many come before it.
        let even = optional("SLURM_ARRAY_TASK_MAX")?.is_none_or(|last| steps(last) == count.checked_sub(1));
        position =
            steps(id).filter(|&at| even && at < count).context("the ids of the job array are not evenly spaced")?;
    }
    // Not SLURM_NTASKS: `sbatch -n2` sets that, and yet starts one process.
    if let Some(tasks) = optional("SLURM_STEP_NUM_TASKS")? {
        let rank = required("SLURM_PROCID")?;
        ensure!(rank < tasks, "SLURM_PROCID is {rank}, but the step has {tasks} tasks");
        count = count.checked_mul(tasks).context("there are too many tasks")?;
        position = position * tasks + rank;
    }
    Ok((count > 1).then_some(Shard { index: position + 1, count }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(variables: &str) -> String {
        let variables = variables.replace('@', "ARRAY_TASK_");
        let variable = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| name == format!("SLURM_{key}")).map(|(_, value)| value.to_owned())
        };
        shard(variable)
            .map_or_else(|error| error.to_string(), |shard| shard.map_or("none".to_owned(), |s| s.to_string()))
    }

    #[test]
    fn a_task_finds_its_shard_or_says_why_not() {
        for (variables, expected) in [
            ("@ID=0 @MIN=0 @MAX=2 @STEP=1 @COUNT=3 PROCID=0", "1/3"),
            ("@ID=5 @MIN=1 @MAX=5 @STEP=2 @COUNT=3", "3/3"),
            ("@ID=4 @MIN=4 @MAX=4 @STEP=1 @COUNT=1", "none"),
            ("@ID=1 @MIN=1 @MAX=7 @STEP=1 @COUNT=3", "the ids of the job array are not evenly spaced"),
            ("PROCID=1 STEP_NUM_TASKS=2 NTASKS=2", "2/2"),
            ("PROCID=0 NTASKS=2", "none"),
            ("@ID=2 @MIN=1 @MAX=3 @COUNT=3 PROCID=0 STEP_NUM_TASKS=2", "3/6"),
            ("PROCID=x STEP_NUM_TASKS=2", "SLURM_PROCID is `x`, not a number"),
            ("PROCID=2 STEP_NUM_TASKS=2", "SLURM_PROCID is 2, but the step has 2 tasks"),
        ] {
            assert_eq!(found(variables), expected, "{variables}");
        }
    }
}
