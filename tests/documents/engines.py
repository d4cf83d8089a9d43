"""Stand-ins for a model, and short ways to run a file through one."""

from lit_seq.documents.document import Settings
from lit_seq.documents.translation_job import Job
from lit_seq.translation.text.spans import find_markup, with_texts


def shout(line):
    """Translate into capitals, and carry markup over as the pipeline does."""
    return with_texts("".join(char.upper()[0] for char in line), find_markup(line))


def job_of(name, content, **settings):
    data = content.encode() if isinstance(content, str) else content
    return Job(name, data, Settings(**{"source": "de", "target": "en"} | settings))


def translated(name, content, translate=shout, **settings):
    """Return the translated file, as text if it was given as text."""
    job = job_of(name, content, **settings)
    data = job.write([{"text": translate(line)} for line in job.lines])
    return data.decode() if isinstance(content, str) else data
