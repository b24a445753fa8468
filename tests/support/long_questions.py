def after_reading_all(question):
    """Ask for the whole of a question that was cut short, and accept a whole one."""
    is_cut = "show_whole" in question.schema["properties"]
    return {"show_whole": True} if is_cut else {}
