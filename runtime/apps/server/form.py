"""Takes the file out of a multipart form, in memory."""

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import FormParser, parse_options_header

from signrt.runtime.errors import InputError

FORM_TYPE = "multipart/form-data"
FILE_FIELD = "file"
RULE = f"A form must have one field, {FILE_FIELD!r}, as from curl -F {FILE_FIELD}=@clip.mp4."


def uploaded_file(body: bytes, content_type: str) -> bytes:
    """The file in a request's body: a multipart form's only field, or else the body itself.

    Any other type is taken to be a raw body, since `curl --data-binary` calls everything a URL-encoded form.

    Raises:
        InputError: The form is damaged, or has any other field.
    """
    media_type, options = parse_options_header(content_type)
    if media_type.lower() != FORM_TYPE.encode() or b"boundary" not in options:
        return body
    files: list[bytes] = []

    def keep(field: bytes | None, content: bytes) -> None:
        name = (field or b"").decode(errors="replace")
        if name != FILE_FIELD:
            raise InputError(f"{RULE} This has {name[:100]!r}. Settings go in the address's query.")
        if files:
            raise InputError(f"{RULE} This has it twice.")
        files.append(content)

    try:
        FormParser(
            FORM_TYPE,
            on_field=lambda field: keep(field.field_name, field.value or b""),
            on_file=lambda file: keep(file.field_name, file.file_object.getvalue()),  # type: ignore[union-attr]
            boundary=options[b"boundary"],
            config={"MAX_MEMORY_FILE_SIZE": len(body)},  # A larger file would be moved to the disk.
        ).write(body)
    except FormParserError:
        raise InputError(f"The form is damaged. {RULE}") from None
    if not files:
        raise InputError(f"The form is empty or cut short. {RULE}")
    return files[0]
