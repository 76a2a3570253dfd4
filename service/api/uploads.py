"""Receiving a file: as the whole body of a request, or as the field `file` of a form."""

from collections.abc import AsyncIterator

from python_multipart.multipart import parse_options_header
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from engine.errors import InputError
from service.api.bodies import MAX_INLINE_BODY_BYTES, ReceivedBody, spool_body, stream_body
from service.api.offload import RequestTaskContext
from service.api.validation import validate_document
from service.ingest import FileOptions, get_codec_name
from service.store.errors import translate_disk_full

_MULTIPART_OVERHEAD_BYTES = 64 * 2**10
_IGNORED_CHARSETS = ("utf-8", "iso8859-1", "ascii")
"""HTTP libraries declare these regardless of the content, and encoding detection recognizes them anyway."""


async def receive_upload[Options: FileOptions](
    offload: RequestTaskContext, options: Options
) -> tuple[ReceivedBody, str | None, Options]:
    """Return the file, its name, and `options` updated from the form fields and the declared charset."""
    content_type = offload.request.headers.get("content-type", "")
    if content_type.lower().startswith("multipart/form-data"):
        return await _read_form(offload, options)
    options = _with_charset(options, content_type)
    stream = stream_body(offload.request, offload.context.ingest_limits.check_bytes)
    return await spool_body(offload, stream), None, options


def _with_charset[Options: FileOptions](options: Options, content_type: str | None) -> Options:
    charset = parse_options_header(content_type)[1].get(b"charset", b"").decode("latin-1")
    # `file --mime` prints the last two for an unknown encoding.
    if options.encoding or charset.lower() in ("", "binary", "unknown-8bit"):
        return options
    try:
        encoding = get_codec_name(charset)
    except ValueError as error:
        raise InputError(f"Content-Type: the charset {error}.") from None
    return options if encoding in _IGNORED_CHARSETS else options.model_copy(update={"encoding": encoding})


async def _read_form[Options: FileOptions](
    offload: RequestTaskContext, options: Options
) -> tuple[ReceivedBody, str | None, Options]:
    """Return the file, its name, and `options` updated from the form's other fields."""
    request, check_bytes = offload.request, offload.context.ingest_limits.check_bytes
    stream = stream_body(request, lambda size: check_bytes(size - _MULTIPART_OVERHEAD_BYTES))
    try:
        with translate_disk_full():
            form = await MultiPartParser(request.headers, stream, max_files=1, max_fields=100).parse()
    except InputError:
        raise
    except (MultiPartException, ValueError, LookupError) as error:
        raise InputError(f"The multipart form cannot be read: {error} Send one file, as `file`.") from None
    try:
        file = form.get("file")
        if file is None:
            raise InputError("file: the form has no such field. With curl, write -F file=@table.csv.")
        if not isinstance(file, UploadFile) and "\n" not in file:
            raise InputError(
                "file: expected a file; got a text field. With curl, put @ before the file's name."
            )
        fields = {name: form.getlist(name) for name in form if name != "file"}
        form_options = {name: values[0] if len(values) == 1 else values for name, values in fields.items()}
        options = validate_document(type(options), options.model_dump(exclude_defaults=True) | form_options)
        body = await spool_body(offload, _read_chunks(file))
        if isinstance(file, UploadFile):
            return body, file.filename or None, _with_charset(options, file.content_type)
        return body, None, options
    finally:
        await form.close()


async def _read_chunks(file: UploadFile | str) -> AsyncIterator[bytes]:
    if isinstance(file, str):
        yield file.encode(errors="replace")
        return
    while chunk := await file.read(4 * MAX_INLINE_BODY_BYTES):
        yield chunk
