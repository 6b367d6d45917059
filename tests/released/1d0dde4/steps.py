def greet(context):
    return {"greeting": "hello"}
