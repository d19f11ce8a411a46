// The tab's session storage. Keys include the page's path, so that two servers behind one proxy
// do not share an API key or a job.

const getStorageKey = (name) => `gpserve:${new URL(".", document.baseURI).pathname}:${name}`;

export const getSessionItem = (name) => sessionStorage.getItem(getStorageKey(name));

export const setSessionItem = (name, value) => sessionStorage.setItem(getStorageKey(name), value);

export const removeSessionItem = (name) => sessionStorage.removeItem(getStorageKey(name));
